// The model graph of one step of one rank: its controls, the tree and the selected node.

import type {Completeness, Graph} from 'probe/answers';

import {get, type Params} from './api.js';
import {gapList, withholdGreen} from './completeness.js';
import {arrange, type Child, fill, h} from './dom.js';
import {nameOf} from './first_nan.js';
import {commas, ended, sentence} from './format.js';
import {detailPanel} from './graph_detail.js';
import {markBadge, NAN_MARK, type Scale, SCALES} from './graph_marks.js';
import {GraphTree} from './graph_tree.js';
import {field} from './parts.js';
import {type Context, go, link, remember, type View} from './router.js';
import {empty, failure, load, persist} from './states.js';
import {Toolbar} from './toolbar.js';

const NO_PEER = {
  peer: null,
  peer_node: null,
  link: null
};

// The marks that a graph opens at. Sound runs have the others.
const FAULTS = ['fail', 'warn', 'gap', 'introduced', 'lone', 'inherited', 'critical', 'nan'];

function marksOf(scale: Scale) {
  return scale === 'verdict' ? [...SCALES[scale], NAN_MARK] : SCALES[scale];
}

export class GraphPanel {
  readonly content: Child;

  private readonly tree: GraphTree;
  private readonly detail =
      h('section', {class: 'card detail', 'aria-label': 'Selected node', tabindex: 0});
  private readonly legend =
      h('div', {class: 'legend', role: 'group', 'aria-label': 'Go to the next'});
  private readonly lacking = h('div');
  private readonly status = h('span', {class: 'muted found', role: 'status'});
  private readonly search: HTMLInputElement;
  private selected = 0;     // An entry's id.
  private wanted?: number;  // The row whose detail is yet to be asked for.
  private asking = false;
  private searched = '';

  /**
   * `runs` names the run or the runs to `probe ui`. The panel is shown in `body`. With two runs,
   * `compared` is their comparison's.
   */
  constructor(
      private readonly context: Context, readonly graph: Graph, runs: Params, bar: Toolbar,
      private readonly body: HTMLElement, private readonly compared?: Completeness) {
    const {params, dump, signal} = context;
    const scales: Scale[] = ['overflow'];
    if (!dump) scales.unshift('verdict');
    if (runs['reference']) scales.unshift('difference');
    const scale = scales.find(scale => scale === params['colour']) ?? scales[0]!;
    this.tree =
        new GraphTree(graph, {...runs, ...graph.place}, scale, signal, row => void this.show(row));
    this.drawLegend(scale);
    // A node of this step may be absent from another, or be of no interest there.
    const here = {rank: graph.rank, step: graph.step, attempt: null, node: null, ...NO_PEER};
    const numbers = (label: string, key: string, all: number[], chosen: number) => bar.choice(
        label, all.map(number => [String(number), String(number)]), String(chosen),
        value => bar.apply({...here, [key]: value}));
    const colour = (value: string) => {
      remember({colour: value});
      this.tree.colourBy(value as Scale);
      this.drawLegend(value as Scale);
    };
    const button = (text: string, onclick: () => void) =>
        Object.assign(bar.keep(text, () => h('button', {type: 'button'}, text)), {onclick});
    this.search = bar.keep(
        'text',
        () => h('input', {type: 'search', placeholder: 'Module, API or operator', size: 26}));
    this.search.onkeydown = event => {
      if (event.key === 'Enter' && !event.isComposing) void this.findText(event.shiftKey);
    };
    bar.show(
        numbers('Rank', 'rank', graph.ranks, graph.rank),
        numbers('Step', 'step', graph.steps, graph.step),
        bar.choice('Colour by', scales.map(scale => [scale, sentence(scale)]), scale, colour),
        bar.keep('Search', () => field('Search', this.search)),
        button('Previous', () => void this.findText(true)),
        button('Next', () => void this.findText(false)),
        button('Close all', () => this.tree.closeAll()), this.status);
    this.content = [
      this.legend,
      this.lacking,
      graph.rows === 0 ? empty('This step has no calls') :
                         h('div', {class: 'graph grow'}, this.tree.element, this.detail),
    ];
    if (graph.rows > 0) void this.begin(scale);
  }

  /** `missing` is said if there is no such node. */
  async reveal(question: Params, missing = 'No such node in this step'): Promise<boolean> {
    try {
      const found = await this.tree.reveal(question);
      if (found === undefined) return true;
      fill(
          this.status,
          !found ? missing :
                   found.matches && `${commas(found.match!)} of ${commas(found.matches)}`);
      if (found) this.selected = found.id;
      return found !== null;
    } catch (error) {
      if (!this.context.signal.aborted) fill(this.detail, failure(error));
      return true;
    }
  }

  // At the node that the address names, else at what is being searched for, else at the first with
  // the worst mark.
  private async begin(scale: Scale): Promise<void> {
    const {node, peer, peer_node, link} = this.context.params;
    const worst = marksOf(scale).find(({word}) => FAULTS.includes(word) && this.graph.marks[word]);
    const found = node ?
        await this.reveal({node}) :
        peer_node ?
        await this.reveal({peer, peer_node, link}, 'This rank has no record of that exchange') :
        await this.findText(false) ?? (worst && await this.reveal({mark: worst.word}));
    if (!found) this.tree.select(0);
  }

  // Undefined if the box is empty.
  private findText(back: boolean): Promise<boolean>|undefined {
    const text = this.search.value.trim();
    const after = text === this.searched ? this.selected : 0;
    this.searched = text;
    return text ? this.reveal({text, after, back: back ? 1 : null}, 'No match') : undefined;
  }

  // A comparison lists its own gaps, above the graph.
  private drawGaps(scale: Scale): void {
    const {completeness, notes} = this.graph;
    withholdGreen(this.body, scale === 'difference' ? this.compared! : completeness);
    const gaps = scale === 'verdict' && gapList(completeness.gaps);
    fill(this.lacking, gaps || notes.map(note => h('p', {class: 'muted'}, ended(note))));
    this.lacking.hidden = !this.lacking.hasChildNodes();
  }

  private drawLegend(scale: Scale): void {
    this.drawGaps(scale);
    const buttons = marksOf(scale).filter(mark => this.graph.marks[mark.word]).map(mark => {
      const next = () => void this.reveal({mark: mark.word, after: this.selected});
      return h(
          'button', {type: 'button', title: 'Go to the next', on: {click: next}},
          markBadge(mark, `${mark.text}: ${commas(this.graph.marks[mark.word]!)}`));
    });
    const none =
        scale === 'overflow' ? 'No node has an overflow level.' : `No node has a ${scale}.`;
    fill(
        this.legend, buttons.length > 0 ? buttons : h('span', {class: 'muted'}, none),
        this.graph.inferred &&
            h('span', {class: 'muted'}, 'Modules with no record are nested by their paths.'));
  }

  // One question at a time, so that a held key asks only for where it comes to rest.
  private async show(row: number): Promise<void> {
    this.wanted = row;
    if (this.asking) return;
    this.asking = true;
    const {context, graph} = this;
    try {
      while (this.wanted !== undefined) {
        const asked: number = this.wanted;
        this.wanted = undefined;
        const detail = await persist(() => this.tree.detailOf(asked), context.signal);
        if (this.wanted !== undefined || context.signal.aborted) continue;
        this.selected = detail.id;
        remember({
          rank: graph.rank,
          step: graph.step,
          attempt: graph.place['attempt'],
          node: detail.key,
          ...NO_PEER
        });
        fill(this.detail, detailPanel(detail, graph, context, node => {
               this.tree.element.focus();
               void this.reveal({node});
             }));
        this.detail.scrollTop = 0;
      }
    } catch (error) {
      if (!context.signal.aborted) fill(this.detail, failure(error));
    }
    this.asking = false;
  }
}

/** Fills `body` with the graph at the address's rank and step, and `bar` with its controls. */
export function loadGraph(
    context: Context, bar: Toolbar, body: HTMLElement, runs: Params,
    onShown: (panel: GraphPanel) => void, compared?: Completeness): void {
  const {params: {rank, step, attempt}, signal} = context;
  const ask = () => get('graph', {...runs, rank, step, attempt}, signal);
  void load(body, signal, ask, graph => {
    const panel = new GraphPanel(context, graph, runs, bar, body, compared);
    onShown(panel);
    return panel.content;
  }, {doing: 'Building the graph'});
}

// Searching a long run takes a while, so the first step is shown meanwhile. The graph then moves to
// the NaN, unless the user has begun to look around.
async function goToFirstNan({root, run, signal}: Context, note: HTMLElement): Promise<void> {
  let untouched = true;
  for (const name of ['pointerdown', 'keydown', 'wheel']) {
    root.addEventListener(name, () => untouched = false, {signal, passive: true});
  }
  fill(note, h('span', {class: 'muted'}, 'Searching the run for a NaN…'));
  const search = await get('first-nan', {run}, signal).catch(() => undefined);
  const first = search?.origins[0];
  if (!first || signal.aborted) return fill(note);
  const {rank, attempt, step, name: node} = first;
  const text = `The run’s first ${nameOf(first.value)} is on rank ${rank}, in step ${step}`;
  fill(
      note, markBadge(NAN_MARK, nameOf(first.value)), ' ',
      h('a', {href: link('graph', {run, rank, attempt, step, node})}, text));
  if (untouched) go({rank, attempt, step, node}, {replace: true});
}

export const graphView: View = {
  path: 'graph',
  title: 'Graph',
  show(context) {
    const {root, run, params, keep} = context;
    const [bar, body] = [Toolbar.of(context), h('div', {class: 'stack grow'})];
    const note = keep('first NaN', () => h('p'));
    arrange(root, bar.element, note, body);
    const placed = ['rank', 'step', 'node'].some(key => key in params);
    loadGraph(context, bar, body, {run}, ({graph: {marks}}) => {
      if (!placed && !marks['fail']) void goToFirstNan(context, note);
    });
  },
};
