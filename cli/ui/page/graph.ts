// The model graph of one step of one rank: its controls, the tree and the selected node.

import {get, type Params} from './api.js';
import {type Child, fill, h} from './dom.js';
import {commas, sentence} from './format.js';
import {detailPanel} from './graph_detail.js';
import {markBadge, SCALES} from './graph_marks.js';
import {GraphTree} from './graph_tree.js';
import type {Graph, Scale} from './graph_types.js';
import {choice, field} from './parts.js';
import {changed, type Context, go, remember, type View} from './router.js';
import {empty, failure, load, persist} from './states.js';

const NO_PEER = {
  peer: null,
  peer_node: null,
  link: null
};

// The marks that a graph opens at. Sound runs have the others.
const FAULTS = ['fail', 'warn', 'introduced', 'lone', 'inherited', 'critical'];

export class GraphPanel {
  readonly content: Child;

  private readonly tree: GraphTree;
  private readonly detail =
      h('section', {class: 'card detail', 'aria-label': 'Selected node', tabindex: 0});
  private readonly legend =
      h('div', {class: 'legend', role: 'group', 'aria-label': 'Go to the next'});
  private readonly status = h('span', {class: 'muted found', role: 'status'});
  private selected = 0;     // An entry's id.
  private wanted?: number;  // The row whose detail is yet to be asked for.
  private asking = false;

  /** `runs` names the run or the runs to `probe ui`. */
  constructor(private readonly context: Context, readonly graph: Graph, runs: Params) {
    const {params, dump, signal} = context;
    const scales: Scale[] = ['overflow'];
    if (!dump) scales.unshift('verdict');
    if (runs['reference']) scales.unshift('difference');
    const scale = scales.find(scale => scale === params['colour']) ?? scales[0]!;
    this.tree =
        new GraphTree(graph, {...runs, ...graph.place}, scale, signal, row => void this.show(row));
    this.drawLegend(scale);
    const numbers = (label: string, key: string, all: number[], chosen: number) => choice(
        label, all.map(number => [String(number), String(number)]), String(chosen),
        value => go(changed(
            {rank: graph.rank, step: graph.step, attempt: null, ...NO_PEER, [key]: value})));
    const colour = (value: string) => {
      remember({colour: value});
      this.tree.colourBy(value as Scale);
      this.drawLegend(value as Scale);
    };
    this.content = [
      h('div', {class: 'toolbar'}, numbers('Rank', 'rank', graph.ranks, graph.rank),
        numbers('Step', 'step', graph.steps, graph.step),
        choice('Colour by', scales.map(scale => [scale, sentence(scale)]), scale, colour),
        this.searchForm(),
        h('button', {type: 'button', on: {click: () => this.tree.closeAll()}}, 'Close all'),
        this.status),
      this.legend,
      graph.notes.map(note => h('p', {class: 'muted'}, `${note}.`)),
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

  // At the node that the address names, else at the first with the worst mark.
  private async begin(scale: Scale): Promise<void> {
    const {node, peer, peer_node, link} = this.context.params;
    const worst = SCALES[scale].find(({word}) => FAULTS.includes(word) && this.graph.marks[word]);
    const found = node ?
        await this.reveal({node}) :
        peer_node ?
        await this.reveal({peer, peer_node, link}, 'This rank has no record of that exchange') :
        worst && await this.reveal({mark: worst.word});
    if (!found) this.tree.select(0);
  }

  private searchForm(): HTMLElement {
    const input = h('input', {type: 'search', placeholder: 'Module, API or operator', size: 26});
    let last = '';
    const search = (back: boolean) => {
      const text = input.value.trim();
      const after = text === last ? this.selected : 0;
      last = text;
      if (text) void this.reveal({text, after, back: back ? 1 : null}, 'No match');
    };
    input.addEventListener('keydown', event => {
      if (event.key === 'Enter' && !event.isComposing) search(event.shiftKey);
    });
    return h(
        'div', {class: 'toolbar', role: 'search'}, field('Search', input),
        h('button', {type: 'button', on: {click: () => search(true)}}, 'Previous'),
        h('button', {type: 'button', on: {click: () => search(false)}}, 'Next'));
  }

  private drawLegend(scale: Scale): void {
    const buttons = SCALES[scale].filter(mark => this.graph.marks[mark.word]).map(mark => {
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

/** Fills `body` with the graph at the address's rank and step. */
export function loadGraph(
    context: Context, body: HTMLElement, runs: Params, onShown = (_: GraphPanel) => {}): void {
  const {params: {rank, step, attempt}, signal} = context;
  const ask = () => get<Graph>('graph', {...runs, rank, step, attempt}, signal);
  void load(body, signal, ask, graph => {
    const panel = new GraphPanel(context, graph, runs);
    onShown(panel);
    return panel.content;
  }, {doing: 'Building the graph'});
}

export const graphView: View = {
  path: 'graph',
  title: 'Graph',
  show(context) {
    const body = h('div', {class: 'stack grow'});
    context.root.append(body);
    loadGraph(context, body, {run: context.run});
  },
};
