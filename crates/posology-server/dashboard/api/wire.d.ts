// The parts of the API that the dashboard uses. `/openapi.json` has all of it.

export interface Model {
  id: string;
  precision: string;
  device: string;
  sampling_defaults: { temperature: number };
}

export interface VectorEntry {
  name: string;
  extracted: boolean;
  description: string | null;
  poles: [string, string] | null;
  origin: string | null;
  windows: { negative: number[] | null; positive: number[] | null } | null;
  reachable: number[] | null;
  flow: boolean;
  flow_reachable: number[] | null;
  error?: string;
}

export interface Message {
  role: "system" | "user" | "assistant";
  content: string;
}

export interface VectorSpec {
  name: string;
  alpha?: number;
  dose?: number;
  mode?: "adaptive" | "flow";
}

export interface HaltRule {
  signal: string;
  above?: number;
  below?: number;
  for_tokens: number;
}

export interface Halted extends HaltRule {
  value: number;
  token: number;
}

export interface Sampling {
  seed: number;
  max_tokens: number;
  temperature?: number;
}

export interface ChatRequest extends Sampling {
  messages: Message[];
  steering: { vectors: VectorSpec[]; probes: string[]; telemetry: string[]; facts?: string[]; halt?: HaltRule[] };
}

export interface Applied {
  name: string;
  mode: string;
  layers: number[];
  alpha?: number;
  dose?: number;
  in_window: boolean | null;
  notes?: string[];
}

export interface Token {
  id: number;
  text: string;
  logprob: number;
  entropy: number;
  top_k: { id: number; text: string; logprob: number }[];
  probes?: Record<string, number>;
  readouts?: Record<string, number>;
  modulation?: Record<string, number>;
  effective_alpha?: Record<string, number>;
  norms: number[];
  attention_entropy: number[];
  pages: number[];
}

export interface Page {
  start: number;
  end: number;
  residency: "cached" | "copied" | "computed";
  prompt: boolean;
  facts: boolean;
}

export interface Chunk {
  choices: { finish_reason: string | null }[];
  steering: { applied: Applied[]; tokens: Token[]; halted: Halted | null; pages?: Page[] };
}
