// The graph as a tree that opens on demand. It knows only which entries are open, and `probe ui`
// turns that into rows.

import type {Branch, Detail, Entry, Graph, GraphNode, GraphRowsRow, GraphSearchFound} from 'probe/answers';

import {get, type Params} from './api.js';
import {type Child, h} from './dom.js';
import {commas, counted, sentence} from './format.js';
import {entryBadge, nanBadge, type Scale} from './graph_marks.js';
import {persist} from './states.js';
import {VirtualList} from './virtual_list.js';

// Their ids must fit into a request's address.
const MOST_OPEN = 600;
// In sight on either side of a row that has been found.
const MARGIN_ROWS = 6;

interface Row extends GraphRowsRow {
  /** Of the tree's shape, when the row was fetched. */
  version: number;
}

// "attn" and "h.3", since the tree shows the rest of the path.
function lastPart(path: string): string {
  return /(?:^|\.)([^.]*(?:\.\d+)*)$/.exec(path)?.[1] ?? path;
}

// Its name in the tree, and what follows that.
function wordsOf(node: GraphNode): [string, string] {
  const dot = node.label.lastIndexOf('.');
  const nth = node.index > 0 ? [`call ${node.index}`] : [];
  switch (node.kind) {
    case 'module':
      return [
        lastPart(node.label.slice(0, Math.max(dot, 0))),
        [node.label.slice(dot + 1), ...nth].join(', ')
      ];
    case 'container':
      return [lastPart(node.label), nth.join()];
    case 'api':
      return [`${node.label}.${node.index}`, ''];
    case 'gradients':
      return ['parameter gradients', ''];
    default:
      return [node.kind === 'saved' ? node.name : node.label, ''];
  }
}

export function entryTitle(entry: Entry, microSteps: number): string {
  const node = entry.tested ?? entry.reference;
  if (node) return wordsOf(node).find(word => word) ?? node.name;
  if (entry.pass === 'other') return 'Other calls';
  return microSteps > 1 ? `Micro-step ${entry.micro_step}, ${entry.pass}` : sentence(entry.pass);
}

function nodeText(node: GraphNode): Child {
  const [main, rest] = wordsOf(node);
  const module = node.kind === 'module' || node.kind === 'container';
  const tags = [
    module && node.backward && 'backward',
    node.kind !== 'operator' && node.recomputed && 'recomputed',
    node.sends > 0 && counted(node.sends, 'send'),
    node.receives > 0 && counted(node.receives, 'receive'),
    node.collectives > 0 && 'collective',
  ];
  return [
    h('span', {class: `name ${node.kind}`, title: node.name}, main),
    rest && [' ', h('span', {class: 'muted'}, rest)],
    tags.map(tag => tag && [' ', h('span', {class: 'tag'}, tag)]),
  ];
}

export class GraphTree {
  readonly element: HTMLElement;

  private readonly list: VirtualList<Row>;
  // Each is a row, since closing one closes those inside it. In the order of opening.
  private readonly open = new Map<number, Branch>();
  private version = 0;
  private asked = 0;  // Tells the latest move from one that it has overtaken.

  /** `place` names the graph to `probe ui`. `onSelect` is given the row's number. */
  constructor(
      private readonly graph: Graph, private readonly place: Params, private scale: Scale,
      private readonly signal: AbortSignal, private readonly onSelect: (row: number) => void) {
    const paired = Boolean(place['reference']);
    const headings = paired ? [`Tested: ${place['run']}`, '', `Reference: ${place['reference']}`] :
                              [counted(graph.nodes, 'node'), ''];
    this.list = new VirtualList<Row>({
      label: 'Model graph',
      signal,
      columns: headings.map(heading => ({heading})),
      widths: paired ? 'minmax(0, 1fr) 156px minmax(0, 1fr)' : '132px minmax(0, 1fr)',
      fetch: async (offset, count) => {
        const version = this.version;
        const {rows} = await get('graph-rows', this.params({offset, count}), signal);
        return rows.map(row => ({...row, version}));
      },
      cells: (row, index) =>
          [this.cell(row, index, row.tested), entryBadge(row, this.scale),
           ...paired ? [this.cell(row, index, row.reference)] : []],
      treeItem: row => ({
        'aria-level': row.depth,
        'aria-posinset': row.position + 1,
        'aria-setsize': row.siblings,
        'aria-expanded': row.children > 0 && String(this.open.has(row.id)),
        'data-node': row.key,
        'data-mark': row.own[this.scale],
      }),
      onSelect: index => this.moved(index),
      onKey: (event, row, index) => this.onKey(event, row, index),
    });
    this.element = this.list.element;
    this.element.classList.add('tree', paired ? 'paired' : 'single');
    this.redraw();
  }

  colourBy(scale: Scale): void {
    this.scale = scale;
    this.redraw();
  }

  detailOf(row: number): Promise<Detail> {
    return get('graph-detail', this.params({row}), this.signal);
  }

  /** Opens the tree at what the route "graph-find" finds. Undefined if the user has moved on. */
  async reveal(question: Params): Promise<GraphSearchFound|null|undefined> {
    const asked = ++this.asked;
    if (this.open.size > MOST_OPEN) this.closeAll();
    const {found} =
        await persist(() => get('graph-find', this.params(question), this.signal), this.signal);
    if (asked !== this.asked) return undefined;
    if (!found) return null;
    for (const branch of found.around) this.open.set(branch.id, branch);
    this.redraw();
    for (const margin of [MARGIN_ROWS, -MARGIN_ROWS]) this.list.select(found.row + margin);
    this.select(found.row);
    return found;
  }

  closeAll(): void {
    this.open.clear();
    this.redraw();
    this.list.select(0);
    this.onSelect(0);
  }

  select(row: number): void {
    this.list.select(row);
    this.moved(row);
  }

  private moved(row: number): void {
    ++this.asked;
    this.onSelect(row);
  }

  private params(more: Params): Params {
    return {...this.place, open: [...this.open.keys()].join(','), ...more};
  }

  private redraw(): void {
    ++this.version;
    let rows = this.graph.rows;
    for (const branch of this.open.values()) rows += branch.children;
    this.list.reset(rows);
  }

  private toggle(row: Row, index: number): void {
    // Until the new rows have come, this one may lie elsewhere.
    if (row.children === 0 || row.version !== this.version) return;
    if (this.open.has(row.id)) {
      for (const id of this.open.keys()) {
        if (id >= row.id && id < row.end) this.open.delete(id);
      }
    } else if (this.open.size > MOST_OPEN) {
      return void this.reveal({node: row.key});
    } else {
      this.open.set(row.id, row);
    }
    this.redraw();
    row.version = this.version;  // It has not moved.
    this.select(index);
  }

  private onKey({key}: KeyboardEvent, row: Row, index: number): boolean {
    if (!['ArrowRight', 'ArrowLeft', 'Enter', ' '].includes(key)) return false;
    if (row.version !== this.version) return true;
    const open = this.open.has(row.id);
    if (key === 'ArrowRight' && open) {
      this.select(index + 1);
    } else if (key === 'ArrowLeft' && !open) {
      if (row.parent_row >= 0) this.select(row.parent_row);
    } else {
      this.toggle(row, index);
    }
    return true;
  }

  private cell(row: Row, index: number, node: GraphNode|null): HTMLElement {
    const open = this.open.has(row.id);
    const text = row.pass ? h('strong', {}, entryTitle(row, this.graph.micro_steps)) :
        node              ? nodeText(node) :
                            h('span', {class: 'muted'}, 'no counterpart');
    const toggle = () => this.toggle(row, index);
    return h(
        'span',
        {class: node || row.pass ? 'node' : 'node absent', style: {'--depth': row.depth - 1}},
        h('span', {class: 'twisty', 'aria-hidden': 'true', on: {click: toggle}},
          row.children > 0 && (open ? '▾' : '▸')),
        h('span', {class: 'text', on: {dblclick: toggle}}, text,
          row.children >= 100 && h('span', {class: 'muted'}, ` (${commas(row.children)})`)),
        this.scale === 'verdict' && node === row.tested && nanBadge(row));
  }
}
