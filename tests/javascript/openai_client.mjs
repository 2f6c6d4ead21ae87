// node openai_client.mjs ADDRESS KEY: prints what OpenAI's client gets from `tablm api`, as JSON.
import { argv } from "node:process";
import OpenAI from "openai";

const [baseURL, apiKey] = argv.slice(2);
const client = new OpenAI({ baseURL, apiKey, maxRetries: 0 });
const models = (await Array.fromAsync(client.models.list())).map(({ id }) => id);
const request = { model: models[0], messages: [{ role: "user", content: "Hello" }], temperature: 0, max_tokens: 6 };
const failure = (promise) => promise.catch((error) => [error.constructor.name, error.code]);

const whole = await client.chat.completions.create(request);
const streamed = await client.chat.completions.stream(request).finalChatCompletion();
const text = await client.completions.create({ model: models[0], prompt: "Hello", max_tokens: 2, echo: true });
console.log(
  JSON.stringify({
    models,
    vector: (await client.embeddings.create({ model: models[1], input: "Hello" })).data[0].embedding,
    whole: whole.choices[0].message.content,
    streamed: streamed.choices[0].message.content,
    text: text.choices[0].text,
    unknown: await failure(client.chat.completions.create({ ...request, model: "other" })),
    keyless: await failure(new OpenAI({ baseURL, apiKey: "wrong" }).models.list()),
  }),
);
