// A Vite app's main module. `tsc` checks it, also against OpenAI's own types, and then it runs.
import type OpenAI from "openai";
import { close, load, python, type Message, type Model, type TablmError } from "tablm";

const model = await load("llama.gguf", { context: 256, progress: (done, total) => void (done / total) });
const messages: Message[] = [{ role: "user", content: "Hello" }];
const request = { messages, temperature: 0, max_tokens: 4 };
const whole = await model.chat.completions.create(request);
let streamed = "";
for await (const chunk of await model.chat.completions.create({ ...request, stream: true })) {
  streamed += chunk.choices[0]?.delta.content ?? "";
}
const sum = await python<number>("import numpy\nnumpy.arange(n).sum()", { n: 5 });
const refusal = await model.completions.create({ prompt: [] }).catch((error: TablmError) => error.name);
close();
document.title = JSON.stringify([streamed.length > 0, streamed === whole.choices[0].message.content, sum, refusal]);

export async function onlyChecked(model: Model, tools: OpenAI.ChatCompletionFunctionTool[], format: OpenAI.ResponseFormatJSONSchema) {
  const answer = await model.chat.completions.create({ messages, tools, response_format: format });
  messages.push(answer.choices[0].message);
  const calls: OpenAI.ChatCompletionMessageToolCall[] | undefined = answer.choices[0].message.tool_calls;
  const usage: OpenAI.CompletionUsage = answer.usage;
  const vectors: OpenAI.CreateEmbeddingResponse = await model.embeddings.create({ input: ["a"] });
  const scores: number[] = await model.rerank("a", ["b"], { truncate: true, signal: AbortSignal.timeout(1) });
  const part: OpenAI.ChatCompletionContentPartImage = { type: "image_url", image_url: { url: "a.png" } };
  messages.push({ role: "user", content: [part, { type: "image_url", image_url: { url: new Blob(), detail: "low" } }] });
  await (await load("a.gguf", { mmproj: "b.gguf" })).chat.completions.create({ messages, image_tokens: 64 });
  // @ts-expect-error A stream has no choices.
  (await model.chat.completions.create({ messages, stream: true })).choices;
  // @ts-expect-error There is no such option.
  await load("gpt2", { contxt: 1 });
  // @ts-expect-error The messages are missing.
  await model.chat.completions.create({ max_tokens: 1 });
  return [calls, usage, vectors, scores];
}
