// The parts of `model_profile.json` that the pages read. `posology report --schema` has all of it.

export interface Estimate {
  value: number;
  interval: [number, number];
  n: number;
}

export interface Profile {
  binding: { model: string; sha256: string };
  norm_scale_steer: number;
  scale: ModelScale | null;
  concepts: Record<string, Calibration>;
  orthogonality: Orthogonality | null;
  flows: Record<string, Dosing>;
  prompts: Record<string, Dosing>;
}

export interface ModelScale {
  precision: string;
  tokens: number;
  median_norms: number[];
}

export interface Dosing {
  precision: string;
  reply_tokens: number;
  effort: string;
  dose: DoseCurve | null;
}

export interface Orthogonality {
  layer: number;
  names: string[];
  cosines: number[][];
}

export interface Calibration {
  description: string;
  poles: [string, string];
  precision: string;
  effort: string;
  stage: "intrinsic" | "sweep" | "dose";
  sampling: { temperature: number };
  reply_tokens: number;
  intrinsic: Intrinsic;
  judges: { judge: string; accuracy: Estimate; passed: boolean; agreement: Estimate | null }[];
  sweep: Sweep | null;
  dose: DoseCurve | null;
}

export interface Intrinsic {
  layers: { layer: number; d_prime: Estimate | null; accuracy: Estimate }[];
  probe_layer: number;
  grade: string;
  pole_cosines: [number, number];
}

export interface Sweep {
  layer: number;
  layers_tried: { layer: number; effect: Estimate }[];
  points: SweepPoint[];
  negative: SteeringWindow | null;
  positive: SteeringWindow | null;
}

export interface SweepPoint {
  alpha: number;
  p_eff: Estimate | null;
  p_deg: Estimate;
  fitted_eff: number;
  fitted_deg: number;
  samples: { question: string; reply: string; broken: boolean }[];
}

export interface SteeringWindow {
  weakest: number;
  strongest: number;
  recommended: number;
  firmness: { questions: number; found: number; weakest: number[]; strongest: number[] } | null;
  random: Estimate[];
  prompting: Estimate | null;
  side_effects: Record<string, Estimate>;
  judged_side_effects: Record<string, Estimate>;
}

export interface DoseCurve {
  points: { alpha: number; score: Estimate; fitted: number }[];
  reachable: [number, number];
  held_out: {
    dose: number;
    alpha: number | null;
    score: Estimate | null;
    replies: number | null;
    coherence: number | null;
  }[];
  mean_error: number | null;
  noise: number | null;
}
