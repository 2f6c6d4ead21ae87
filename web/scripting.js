// `window.chat` and `window.lab`: the panels, for a script. Each call shows on the page too.

const LAB_VERBS = ["bench", "profile", "diff", "probe", "tune", "report"];

export function exposeToScripts(connect) {
  const lab = connect("lab");
  window.lab = Object.fromEntries(LAB_VERBS.map((verb) => [verb, (options = {}) => lab.request("run", verb, options)]));
}

/** `send` and `begin` are the Chat tab's, as the page keeps the conversation. */
export function exposeChat({ send, begin }, connect) {
  const [picker, chat] = ["picker", "chat"].map(connect);
  window.chat = {
    /** Loads `source`, if it is given, and starts a conversation. Other options go to tablm.load. */
    async init(source, { system, thinking, ...options } = {}) {
      if (source) await picker.request("load", source, options);
      const model = await picker.request("current");
      await begin(await chat.request("settings_for", system, thinking));
      return model;
    },
    send: (text, options = {}) => send({ question: text, pictures: [] }, { options }),
    reset: () => begin().then(() => null),
  };
}
