// What `probe ui` says of a graph, as in graph_json.cc and graph_routes.cc.

import type {Params} from './api.js';
import type {Completeness} from './completeness.js';
import type {Real} from './format.js';

export type Scale = 'verdict'|'difference'|'overflow';

/** A word on each scale, or "". */
export type Marks = Record<Scale, string>&{error: number, nan: boolean};

export interface GraphNode {
  name: string;
  label: string;
  index: number;
  kind: 'group'|'module'|'container'|'api'|'operator'|'gradients'|'saved';
  backward: boolean;
  recomputed: boolean;
  sends: number;
  receives: number;
  collectives: number;
}

/** The entries inside one have the ids between its own and its `end`. */
export interface Branch {
  id: number;
  end: number;
  children: number;
}

/** A node, a pair of them, or a pass, which has neither. */
export interface Entry extends Branch {
  key: string;
  depth: number;
  position: number;
  siblings: number;
  pass: ''|'forward'|'backward'|'other';
  micro_step: number;
  tested: GraphNode|null;
  reference: GraphNode|null;
  own: Marks;
  inside: Marks;
}

/** A tensor's figures, or `text` for anything else. */
export interface Side {
  text?: Real;
  dtype?: string;
  shape?: string;
  min?: Real|null;
  max?: Real|null;
  mean?: Real|null;
  norm?: Real|null;
}

export interface Value {
  path: string;
  tested: Side|null;
  reference: Side|null;
  difference: string;
  error: number;
  remark: string;
}

export interface Exchange {
  word: string;
  direction: string;
  ranks: number[];
  more: number;
  known: boolean;
}

export interface Detail extends Entry {
  /** Outermost first. */
  around: Entry[];
  call?: {
    phase: string,
    recorded: boolean,
    id: string|null,
    /** For its verdict, unless it passed. */
    reason?: string,
          forward: string|null,
          values: Value[],
          more_values: number,
          links: Exchange[],
          stack: {source: string, code: string, own: boolean}[],
  };
}

export interface Graph {
  /** Names this very graph in later questions. */
  place: Params;
  rank: number;
  step: number;
  ranks: number[];
  steps: number[];
  rows: number;
  nodes: number;
  micro_steps: number;
  inferred: boolean;
  /** How many nodes have each word. */
  marks: Record<string, number>;
  /** Of the tested run's verdicts in this step of this rank. */
  completeness: Completeness;
  notes: string[];
}
