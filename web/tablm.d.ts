// The types of tablm.js. docs/javascript.md is its manual.

/** Loads a model. The first call starts Python, in a worker that all models share. */
export function load(source: Source, options?: LoadOptions): Promise<Model>;

/** Runs Python, which may use `await`, and gives its last expression. `variables` become globals. */
export function python<T = unknown>(code: string, variables?: Record<string, unknown>, options?: Abortable): Promise<T>;

/** Ends Python, with all its models and calls. The next `load` or `python` starts it afresh. */
export function close(): void;

/** A short name, "owner/repo", a URL, or picked files. A relative URL starts at the importing page. */
export type Source = string | URL | Blob | FileList | readonly (string | URL | Blob)[];

export interface Abortable {
  signal?: AbortSignal;
}

export interface Watched extends Abortable {
  /** In bytes for `load`, and otherwise in texts. */
  progress?: (done: number, total: number) => void;
}

export interface LoadOptions extends Watched {
  context?: number | null;
  precision?: "fast" | "exact";
  cache?: boolean;
  tokenizer?: string | URL | Blob | null;
  token?: string | null;
  quantize?: "Q8_0" | "Q4_0" | null;
  kv?: "F32" | "F16" | "Q8_0" | null;
  low_memory?: boolean | null;
  memory_limit?: number | null;
  /** "auto", null, or the source of a trained drafter. */
  drafter?: string | URL | Blob | Blob[] | null;
  /** "auto", null, or the source of the vision tower. */
  mmproj?: string | URL | Blob | Blob[] | null;
}

export interface Model {
  readonly name: string;
  /** The most tokens of a prompt and its reply. */
  readonly context: number;
  /** What went otherwise than asked when it was loaded, such as a full cache. */
  readonly notes: string[];
  readonly chat: { completions: Route<ChatRequest, ChatCompletion, ChatChunk> };
  readonly completions: Route<CompletionRequest, Completion, Completion>;
  readonly embeddings: {
    create(request: EmbeddingRequest & { encoding_format: "base64" }, options?: Abortable): Promise<Embeddings<string>>;
    create(request: EmbeddingRequest & { encoding_format?: "float" }, options?: Abortable): Promise<Embeddings>;
  };
  /** A vector for each text. */
  embed(texts: readonly (string | readonly number[])[], options?: EmbedOptions & Watched): Promise<number[][]>;
  embed(text: string, options?: EmbedOptions & Watched): Promise<number[]>;
  /** A score for each document, in their order. Higher is better. */
  rerank(query: string, documents: readonly string[], options?: { truncate?: boolean } & Watched): Promise<number[]>;
  /** Frees its GPU memory. */
  close(): Promise<void>;
}

export interface Route<Request, Whole, Chunk> {
  create(request: Request & { stream: true }, options?: Abortable): Promise<Stream<Chunk>>;
  create(request: Request & { stream?: false | null }, options?: Abortable): Promise<Whole>;
  create(request: Request & { stream?: boolean | null }, options?: Abortable): Promise<Whole | Stream<Chunk>>;
}

/** Leaving the loop stops the reply. So does `controller.abort()`, which ends the loop quietly. */
export interface Stream<Chunk> extends AsyncIterable<Chunk> {
  controller: AbortController;
}

/** What a call rejects with. `name` is that of the Python class, such as "ContextFullError". */
export interface TablmError extends Error {
  /** Of a ChoiceError: a source for each model. */
  choices?: string[];
  /** Of an error that is not one of tablm's own. */
  traceback?: string;
}

type Optional<T> = { [Key in keyof T]?: T[Key] | null };
type Schema = Record<string, unknown>;

type Sampling = Optional<{
  model: string;
  user: string;
  max_tokens: number;
  n: number;
  temperature: number;
  top_p: number;
  top_k: number;
  min_p: number;
  presence_penalty: number;
  frequency_penalty: number;
  repetition_penalty: number;
  logit_bias: Record<string, number>;
  seed: number;
  stop: string | readonly string[];
  ignore_eos: boolean;
  regex: string;
  grammar: string;
  draft: "auto" | "ngram" | "head" | false;
  draft_tokens: number;
  stream_options: { include_usage?: boolean };
}>;

export interface ToolCall {
  id: string;
  type: "function";
  function: { name: string; arguments: string };
}

export type ContentPart =
  | { type: "text"; text: string }
  /** A relative URL starts at the importing page. */
  | { type: "image_url"; image_url: { url: string | URL | Blob; detail?: "auto" | "low" | "high" | "original" } };

export interface Message {
  role: "system" | "developer" | "user" | "assistant" | "tool";
  content?: string | readonly ContentPart[] | null;
  reasoning_content?: string;
  name?: string;
  tool_calls?: readonly ToolCall[];
  tool_call_id?: string;
}

export interface Tool {
  type: "function";
  function: { name: string; description?: string; parameters?: Schema; strict?: boolean | null };
}

export type ResponseFormat =
  | { type: "text" | "json_object" }
  | { type: "json_schema"; json_schema: { name?: string; description?: string; schema?: Schema; strict?: boolean | null } };

export type ChatRequest = Sampling & { messages: readonly Message[] } & Optional<{
  max_completion_tokens: number;
  /** The most tokens that one picture may take. */
  image_tokens: number;
  logprobs: boolean;
  top_logprobs: number;
  response_format: ResponseFormat;
  tools: readonly Tool[];
  tool_choice: "auto" | "none" | "required" | { type: "function"; function: { name: string } };
  parallel_tool_calls: boolean;
  continue_final_message: boolean;
  thinking: boolean;
  reasoning_effort: string;
  chat_template_kwargs: Record<string, unknown>;
  metadata: Record<string, string>;
  store: false;
}>;

export interface Usage {
  prompt_tokens: number;
  completion_tokens: number;
  total_tokens: number;
  prompt_tokens_details?: { cached_tokens: number };
}

interface Reply<Name, Choice> {
  id: string;
  object: Name;
  created: number;
  model: string;
  choices: (Choice & { index: number })[];
  /** In a stream, only on the last chunk, and with `stream_options.include_usage`. */
  usage?: Usage;
}

interface Logprob {
  token: string;
  logprob: number;
  bytes: number[];
}

type FinishReason = "stop" | "length" | "tool_calls";
type ChatLogprobs = { content: (Logprob & { top_logprobs: Logprob[] })[] } | null;

export type ChatCompletion = { usage: Usage } & Reply<"chat.completion", {
  message: { role: "assistant"; content: string | null; reasoning_content?: string; tool_calls?: ToolCall[] };
  logprobs: ChatLogprobs;
  finish_reason: FinishReason;
}>;

export type ChatChunk = Reply<"chat.completion.chunk", {
  delta: { role?: "assistant"; content?: string; reasoning_content?: string; tool_calls?: (ToolCall & { index: number })[] };
  logprobs: ChatLogprobs;
  finish_reason: FinishReason | null;
}>;

export type CompletionRequest = Sampling & Optional<{ echo: boolean; logprobs: number }> & {
  prompt: string | readonly string[] | readonly number[] | readonly (readonly number[])[];
};

export type Completion = Reply<"text_completion", {
  text: string;
  logprobs: {
    tokens: string[];
    token_logprobs: (number | null)[];
    top_logprobs: (Record<string, number> | null)[];
    text_offset: number[];
  } | null;
  finish_reason: "stop" | "length" | null;
}>;

export type EmbedOptions = Optional<{
  kind: "query" | "document" | (string & {});
  truncate: boolean;
  prompt: string;
  pooling: "mean" | "first" | "last" | "max";
  dimensions: number;
  normalize: boolean;
}>;

export type EmbeddingRequest = EmbedOptions & Optional<{ model: string; user: string }> & {
  input: string | readonly string[] | readonly number[] | readonly (readonly number[])[];
};

export interface Embeddings<Vector = number[]> {
  object: "list";
  model: string;
  data: { object: "embedding"; index: number; embedding: Vector }[];
  usage: { prompt_tokens: number; total_tokens: number };
}

export {};
