// Draws an output's errors, each as a multiple of what its element is allowed.

import type {ErrorMap, Histogram} from 'probe/answers';

import {type Child, h, svg} from './dom.js';
import {brief, commas, counted} from './format.js';

const WIDTH = 600;
const HEIGHT = 230;

function label(x: number, y: number, text: Child, anchor = 'middle'): SVGElement {
  return svg('text', {x, y, 'text-anchor': anchor}, text);
}

function compact(count: number): string {
  return count.toLocaleString(
      'en-US', {notation: 'compact', maximumSignificantDigits: count < 1000 ? 3 : 2});
}

export function histogram({exact, least_bin, bins, unbounded}: Histogram): SVGElement {
  const edge = (bin: number) => brief(10 ** ((bin + least_bin) / 2), 2);
  const range = (bin: number) => bin === 0 ? `up to ${edge(0)}` :
      bin === bins.length - 1 ? `over ${edge(bin - 1)}` :
                                `${edge(bin - 1)} to ${edge(bin)}`;
  // The two that have no size stand apart, on either side.
  const bars = [
    {slot: 0, count: exact, wrong: false, name: 'exact'},
    ...bins.map((count, bin) => ({
                  slot: bin + 1.5,
                  count,
                  wrong: bin + least_bin > 0,
                  name: `${range(bin)} times the allowed error`
                })),
    {slot: bins.length + 2, count: unbounded, wrong: true, name: 'wrong without bound'},
  ];
  const [step, top, base] = [WIDTH / (bins.length + 3), 38, HEIGHT - 40];
  const most = Math.log10(1 + Math.max(...bars.map(bar => bar.count)));
  const filled = bars.filter(bar => bar.count > 0);
  const drawn = filled.map(({slot, count, wrong, name}) => {
    const height = Math.max(2, Math.log10(1 + count) / most * (base - top));
    return [
      svg('rect', {
        class: wrong ? 'bar wrong' : 'bar',
        x: slot * step + 1,
        y: base - height,
        width: step - 2,
        height,
        rx: 2
      },
          svg('title', {}, `${counted(count, 'element')}: ${name}`)),
      label((slot + 0.5) * step, base - height - 4, compact(count))
    ];
  });
  const ticks = bins.slice(0, -1).map(
      (_, bin) => (bin + least_bin) % 2 === 0 && label((bin + 2.5) * step, base + 16, edge(bin)));
  const limit = (2.5 - least_bin) * step;
  const summary = filled.map(bar => `${commas(bar.count)} ${bar.name}`).join('; ');
  return svg(
      'svg', {
        class: 'error-chart',
        viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
        role: 'img',
        'aria-label': `Histogram of errors: ${summary}`
      },
      svg('path', {class: 'rule', d: `M0 ${base}H${WIDTH}`}), drawn, ticks,
      svg('path', {class: 'limit', d: `M${limit} 2V${base + 4}`}),
      label(limit - 8, 12, '✓ allowed', 'end'), label(limit + 8, 12, '✕ too large', 'start'),
      label(step / 2, base + 16, 'exact'), label(WIDTH - step / 2, base + 16, '∞'),
      label(
          WIDTH / 2, HEIGHT - 4,
          'error, as a multiple of what is allowed (counts on a log scale)'));
}

const ALLOWED_SHADES = [0, 0.1, 1];

// Wrong cells deepen from the least wrong to the most, so that a pattern shows where all are wrong.
function patch(
    x: number, y: number, width: number, height: number, excess: number,
    [least, most]: [number, number], title?: string): Child {
  const box = {x, y, width, height};
  const tip = title && svg('title', {}, title);
  if (excess <= 1)
    return svg(
        'rect', {...box, class: `shade${ALLOWED_SHADES.findIndex(below => excess <= below)}`}, tip);
  const depth = excess >= most ? 1 : Math.log(excess / least) / Math.log(most / least);
  const arm = Math.min(width, height, 14) * 0.22;
  const [left, top, across] = [x + width / 2 - arm, y + height / 2 - arm, 2 * arm];
  return [
    svg('rect', {...box, class: 'shade3', 'fill-opacity': 0.25 + 0.75 * depth}, tip),
    svg('path', {
      class: depth > 0.5 ? 'cross deep' : 'cross',
      d: `M${left} ${top}l${across} ${across}m0 ${- across}l${- across} ${across}`
    }),
  ];
}

export function errorMap({height, width, dimension, cell_height, cell_width, rows}: ErrorMap):
    Child {
  const cells = rows.map(row => row.cells);
  const left = 52;
  const bounded = cells.flat().filter(excess => excess > 1 && excess < 1e308);
  const range: [number, number] = [Math.min(1e308, ...bounded), Math.max(1, ...bounded)];
  const cellWidth = (WIDTH - left) / cells[0]!.length;
  const cellHeight = Math.min(40, (HEIGHT - 40) / cells.length);
  const bottom = cellHeight * cells.length;
  const span = (noun: string, at: number, size: number, all: number) => {
    const [first, last] = [at * size, Math.min(all, (at + 1) * size) - 1];
    return first === last ? `${noun} ${first}` : `${noun}s ${first}–${last}`;
  };
  const patches = cells.map(
      (line, row) => line.map(
          (excess, column) => patch(
              left + column * cellWidth, row * cellHeight, cellWidth, cellHeight, excess, range,
              `${span('row', row, cell_height, height)}, ${
                  span('column', column, cell_width, width)}: ${
                  brief(excess)} times the allowed error`)));
  const wrong = cells.flat().filter(excess => excess > 1).length;
  const ends = wrong === 0 ? [] : [...new Set([range[0], Math.max(...cells.flat())])];
  const legend = [...ALLOWED_SHADES, ...ends].map(
      excess =>
          h('span', {class: 'key'},
            svg('svg', {class: 'error-chart swatch', viewBox: '0 0 14 14'},
                patch(0, 0, 14, 14, excess, range)),
            excess === 0 ? 'exact' : `${excess <= 1 ? '≤ ' : ''}${brief(excess)}`));
  return [
    svg('svg', {
      class: 'error-chart',
      viewBox: `0 0 ${WIDTH} ${bottom + 20}`,
      role: 'img',
      'aria-label': `Map of errors: ${wrong} of ${
          counted(cells.flat().length, 'cell')} have an element beyond its allowance`
    },
        patches,
        height > 1 &&
            [
              label(left - 6, 10, 'row 0', 'end'),
              label(left - 6, bottom, commas(height - 1), 'end')
            ],
        label(left, bottom + 16, 0, 'start'), label(WIDTH, bottom + 16, commas(width - 1), 'end'),
        label(
            (left + WIDTH) / 2, bottom + 16,
            `dimension ${dimension}${
                dimension > 1 ? '; the rows run through those before it' : ''}`)),
    h('div', {class: 'line centred'}, h('span', {class: 'key'}, 'Worst in a cell, times allowed:'),
      legend),
  ];
}
