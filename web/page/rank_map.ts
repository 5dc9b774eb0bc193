// The map of ranks and steps. Where there are many, neighbours share a cell, which opens into a
// finer map.

import type {Counts, Grid, GridCell, GridSpan} from 'probe/answers';

import {get} from './api.js';
import {type Child, fill, h} from './dom.js';
import {commas, counted, spaced} from './format.js';
import {card, MARKS, type Verdict} from './parts.js';
import {changed, type Context, link} from './router.js';
import {empty, failure, loading, refill, rest, timed} from './states.js';

type Subject = 'calls'|'records';

export const WORST_FIRST: Verdict[] = ['fail', 'warn', 'lost', 'pending', 'pass', 'skip'];
const ZOOM = ['first_rank', 'last_rank', 'first_step', 'last_step'];
const LEGEND: Record<Subject, Partial<Record<Verdict, string>>> = {
  calls: {
    fail: 'a call failed',
    warn: 'warned',
    lost: 'something could not be checked',
    pending: 'being judged',
    pass: 'none failed',
    skip: 'none checked'
  },
  records: {lost: 'records lost', skip: 'recorded, with no verdicts'},
};
const LABELLED_COLUMNS = 10;
// The map of a large run is the costliest question that the page repeats.
const LONGEST_REST_MS = 60_000;

export function totalOf(counts: Counts): number {
  return WORST_FIRST.reduce((sum, verdict) => sum + counts[verdict], 0);
}

// Only the layout of a view is checked, so views alone earn no tick. Nor do records.
function worstOf({counts, views, gaps}: GridCell, of: Subject): Verdict {
  const weights = {
    ...counts,
    lost: counts.lost + gaps.length,
    pass: of === 'calls' ? counts.pass - views : 0
  };
  return WORST_FIRST.find(verdict => weights[verdict] > 0) ?? 'skip';
}

function talliesOf({counts, views, gaps}: GridCell): string[] {
  const computing = {...counts, pass: counts.pass - views};
  return [
    ...WORST_FIRST.filter(one => computing[one] > 0).map(one => `${commas(computing[one])} ${one}`),
    ...views > 0 ? [counted(views, 'view')] : [],
    ...gaps.map(kind => `gap: ${spaced(kind)}`),
  ];
}

function spanText({first, last}: GridSpan): string {
  return first === last ? String(first) : `${first}–${last}`;
}

function named(noun: string, span: GridSpan): string {
  return `${noun}${span.first === span.last ? '' : 's'} ${spanText(span)}`;
}

// The map is one stop of the Tab key, and the arrows move within it.
function moveFocus(event: KeyboardEvent, cells: (HTMLElement|undefined)[][]): void {
  const moves: Record<string, [number, number]> =
      {ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1]};
  const move = moves[event.key];
  let row = cells.findIndex(line => line.includes(event.target as HTMLElement));
  if (!move || row < 0 || event.altKey) return;
  event.preventDefault();
  let column = cells[row]!.indexOf(event.target as HTMLElement);
  do {
    [row, column] = [row + move[0], column + move[1]];
  } while (cells[row] && column >= 0 && column < cells[row]!.length && !cells[row]![column]);
  cells[row]?.[column]?.focus();
}

export class RankMap {
  private subject: Subject = 'calls';
  private stale = false;
  private busy = false;

  constructor(private readonly root: HTMLElement, private readonly context: Context) {}

  /** Forgets the map, which is of a run that is no longer there. */
  clear(): void {
    this.stale = false;
    fill(this.root);
  }

  /** Asks for the map anew, once any earlier question has been answered. */
  refresh(subject: Subject): void {
    this.subject = subject;
    this.stale = true;
    if (!this.busy) void this.catchUp();
  }

  private async catchUp(): Promise<void> {
    const {run, params, signal} = this.context;
    const zoom = Object.fromEntries(ZOOM.map(key => [key, params[key]]));
    this.busy = true;
    if (!this.root.hasChildNodes()) fill(this.root, this.framed(loading()));
    while (this.stale && !signal.aborted) {
      this.stale = false;
      const of = this.subject;
      let took = 0;
      try {
        let grid: Grid;
        [grid, took] = await timed(() => get('map', {run, of, ...zoom}, signal), signal);
        refill(this.root, this.framed(this.render(grid, of)));
      } catch (error) {
        if (!signal.aborted) fill(this.root, this.framed(failure(error)));
      }
      await rest(took, signal, LONGEST_REST_MS);
    }
    this.busy = false;
  }

  private framed(content: Child): HTMLElement {
    const zoomed = ZOOM.some(key => key in this.context.params);
    const whole = changed(Object.fromEntries(ZOOM.map(key => [key, null])));
    return card(
        ['Ranks by steps ', zoomed && h('a', {class: 'aside', href: whole}, 'Show the whole run')],
        content);
  }

  private target(ranks: GridSpan, steps: GridSpan, of: Subject): string {
    if (ranks.first === ranks.last && steps.first === steps.last) {
      return link(of, {run: this.context.run, rank: ranks.first, step: steps.first});
    }
    return changed({
      first_rank: ranks.first,
      last_rank: ranks.last,
      first_step: steps.first,
      last_step: steps.last
    });
  }

  private render({rows, columns, cells}: Grid, of: Subject): Child {
    if (cells.length === 0) return empty('Nothing has arrived for these ranks and steps');
    const hint = `A cell opens ${
            [...rows, ...columns].some(({first, last}) => first !== last) ? 'a finer map' :
                                                                            `its ${of}`}.`;
    const caption = h('span', {class: 'muted map-caption'}, hint);
    const links = rows.map(() => columns.map((): HTMLElement|undefined => undefined));
    const seen = new Set<Verdict>();
    let stop: HTMLElement|undefined;
    const makeStop = (cell: HTMLElement) => {
      if (stop) stop.tabIndex = -1;
      stop = cell;
      cell.tabIndex = 0;
    };
    const severity = (cell: GridCell) => WORST_FIRST.indexOf(worstOf(cell, of));
    for (const place of cells.toSorted((a, b) => severity(a) - severity(b))) {
      const {row, column} = place;
      const [ranks, steps, verdict] = [rows[row]!, columns[column]!, worstOf(place, of)];
      const tallies = of === 'records' ? [LEGEND.records[verdict]] : talliesOf(place);
      const label = `${named('Rank', ranks)}, ${named('step', steps)}: ${tallies.join(', ')}`;
      const cell: HTMLElement =
          h('a', {
            class: `cell ${verdict}`,
            href: this.target(ranks, steps, of),
            tabindex: -1,
            'aria-label': label,
            title: label,
            on: {
              focus: () => (makeStop(cell), fill(caption, label)),
              mouseenter: () => fill(caption, label)
            },
          },
            MARKS[verdict]);
      links[row]![column] = cell;
      seen.add(verdict);
      if (!stop) makeStop(cell);
    }

    const every = Math.ceil(columns.length / (columns.at(-1)!.first < 100 ? 25 : LABELLED_COLUMNS));
    const grid =
        h('div', {
          class: 'map',
          role: 'group',
          'data-key': 'map',
          'aria-label': 'Ranks by steps',
          style: {'--columns': columns.length},
          on: {keydown: event => moveFocus(event, links)},
        },
          h('span', {class: 'map-rank'}, 'step'),
          columns.map(({first}, i) => h('span', {class: 'map-step'}, i % every === 0 && first)),
          rows.map(
              (ranks, row) =>
                  [h('span', {class: 'map-rank'}, named('rank', ranks)),
                   links[row]!.map(cell => cell ?? h('span', {class: 'cell'}))]));
    const legend =
        WORST_FIRST.filter(verdict => seen.has(verdict))
            .map(
                verdict =>
                    h('span', {class: 'key'}, h('span', {class: `cell ${verdict}`}, MARKS[verdict]),
                      LEGEND[of][verdict]));
    return [grid, h('div', {class: 'line'}, legend, caption)];
  }
}
