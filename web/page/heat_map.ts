// The histograms of one tensor over the steps: a column for each step, and a row for each bin.

import type {Histograms} from 'probe/answers';

import {MARGIN, type Size} from './chart.js';
import {h, svg} from './dom.js';
import {commas, counted} from './format.js';

const SHADES = 8;

export function heatMap(
    label: string, {rank, steps}: Histograms, {width, height}: Size): HTMLElement {
  const [left, right] = [MARGIN.left, width - MARGIN.right];
  const [top, bottom] = [MARGIN.top, height - MARGIN.bottom];
  const across = (right - left) / steps.length;
  // One path for each shade, since a page of maps has over twenty thousand cells.
  const shapes = Array.from({length: SHADES}, () => '');
  steps.forEach(({counts: bins}, column) => {
    const [most, down] = [Math.max(...bins), (bottom - top) / bins.length];
    bins.forEach((count, bin) => {
      if (count === 0) return;
      shapes[Math.ceil(count / most * SHADES) - 1] +=
          `M${left + column * across} ${bottom - bin * down}h${across}v${- down}h${- across}z`;
    });
  });
  const text = (x: number, y: number, anchor: string, words: string|number) =>
      svg('text', {x, y, 'text-anchor': anchor}, words);
  return h(
      'figure', {class: 'chart'},
      svg('svg', {
        viewBox: `0 0 ${width} ${height}`,
        role: 'img',
        'aria-label': `Histograms of ${label} by step`
      },
          shapes.map(
              (d, shade) =>
                  d && svg('path', {class: 'heat', d, 'fill-opacity': (shade + 1) / SHADES})),
          [1, 0, -1].map(
              value => text(left - 6, top + (bottom - top) * (1 - value) / 2 + 4, 'end', value)),
          text(left, height - 6, 'start', commas(steps[0]!.step)),
          steps.length > 1 && text(right, height - 6, 'end', commas(steps.at(-1)!.step)),
          svg('path', {class: 'axis', d: `M${left} ${bottom}H${right}`})),
      h('figcaption', {},
        `Rank ${rank}, ${
            counted(steps.length, 'step')}. The fullest bin of a step has the deepest colour.`));
}
