// Libraries that are fetched when they are first needed.
import { element } from "./dom.js";

/**
 * Gives `use(action)`, which calls `action` with the default export of runtime/`folder`/, and
 * promises its result. Once the library has come, the call is made at once, so nothing flickers.
 */
export function lateLibrary(folder, stylesheet) {
  let library;
  let loading;
  async function load() {
    const href = new URL(`runtime/${folder}/${stylesheet}`, import.meta.url);
    const link = (onload) => document.head.prepend(element("link", { rel: "stylesheet", href, onload }));
    const [module] = await Promise.all([import(`./runtime/${folder}/index.js`), stylesheet && new Promise(link)]);
    library = module.default;
  }
  return async (action) => {
    if (!library) await (loading ??= load());
    return action(library);
  };
}
