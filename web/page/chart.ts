// One tensor's statistic over the steps, with a line for each rank and a mark for each alert.

import type {Curve} from 'probe/answers';

import {type Child, fill, h, svg} from './dom.js';
import {brief, commas, counted} from './format.js';

export interface Mark {
  step: number;
  rank: number;
  attempt: number;
}

/** In pixels. */
export interface Size {
  width: number;
  height: number;
}

export interface Drawing {
  /** Keeps the focus when the chart is drawn anew. */
  key: string;
  /** The step that is read out, which the chart changes. Unset: its first alert's, or the last. */
  cursor: {step?: number};
  label: string;
  curves: Curve[];
  alerts: Mark[];
  size: Size;
  logarithmic: boolean;
  /** A rank's style, from 0; undefined for one of the crowd. */
  styleOf: (rank: number) => number | undefined;
}

/** How many ranks can have a colour and a dash of their own. */
export const STYLES = 6;

export const MARGIN = {
  left: 54,
  right: 12,
  top: 16,
  bottom: 22
};

export function rankText({rank, attempt}: {rank: number, attempt: number}): string {
  return attempt === 0 ? String(rank) : `${rank}:${attempt}`;
}

function lineClass(style: number|undefined): string {
  return `curve ${style === undefined ? 'crowd' : `style-${style}`}`;
}

/** A stretch of a rank's line, for a legend. */
export function swatch(style: number|undefined): SVGElement {
  return svg(
      'svg', {class: 'swatch', viewBox: '0 0 30 8', 'aria-hidden': 'true'},
      svg('path', {class: lineClass(style), d: 'M0 4H30'}));
}

/** Round numbers between the two, at most `most` + 1 of them. */
function ticks(low: number, high: number, most: number, leastGap = 0): number[] {
  const rough = Math.max((high - low) / most, leastGap);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * ([1, 2, 5].find(factor => factor * power >= rough) ?? 10);
  const first = Math.ceil(low / gap);
  const count = Math.floor(high / gap) - first + 1;
  return Array.from({length: count <= most + 1 ? count : 0}, (_, i) => (first + i) * gap);
}

interface Axis {
  /** From 0 to 1. */
  share(value: number): number;
  ticks: number[];
  digits: number;
}

function valueAxis(values: number[], logarithmic: boolean, most: number): Axis {
  const least = values.reduce((a, b) => Math.min(a, b), Infinity);
  const greatest = values.reduce((a, b) => Math.max(a, b), -Infinity);
  const leastPositive = values.reduce((a, b) => b > 0 ? Math.min(a, b) : a, Infinity);
  // Within a factor of 30 a linear scale shows as much. On a logarithmic one, zeros lie at the
  // foot.
  if (logarithmic && least >= 0 && greatest > 30 * leastPositive) {
    const low = Math.log10(leastPositive) - (least === 0 ? 0.5 : 0.1);
    const high = Math.log10(greatest) + 0.1;
    return {
      share: value => value > 0 ? (Math.log10(value) - low) / (high - low) : 0,
      ticks: ticks(low, high, most, 1).map(power => 10 ** power),
      digits: 1,
    };
  }
  const [bottom, top] = values.length > 0 ? [least, greatest] : [0, 0];
  const size = Math.max(Math.abs(bottom), Math.abs(top));
  const room = top - bottom > size * 1e-5 ? (top - bottom) * 0.06 : size * 0.1 || 1;
  const [low, high] = [bottom >= 0 ? Math.max(0, bottom - room) : bottom - room, top + room];
  return {share: value => (value - low) / (high - low), ticks: ticks(low, high, most), digits: 7};
}

/** The index of the step that is nearest to `step`, in a rising list that is not empty. */
function nearest(steps: number[], step: number): number {
  const after = steps.findIndex(each => each >= step);
  if (after < 0) return steps.length - 1;
  return after > 0 && step - steps[after - 1]! < steps[after]! - step ? after - 1 : after;
}

function readout({curves, alerts, styleOf}: Drawing, step: number): Child {
  const cells = curves.flatMap(curve => {
    const at = curve.steps.indexOf(step);
    const alerted = alerts.some(
        alert =>
            alert.step === step && alert.rank === curve.rank && alert.attempt === curve.attempt);
    if (at < 0 || (styleOf(curve.rank) === undefined && !alerted)) return [];
    return [
      ' ',
      h('span', {class: alerted && 'alerted'}, `rank ${rankText(curve)}: `,
        h('b', {}, brief(curve.values[at])), alerted && ' ▲ alert')
    ];
  });
  return [h('span', {}, `Step ${commas(step)}`), cells];
}

export function chart(drawing: Drawing): HTMLElement {
  const {key, curves, alerts, size: {width, height}, styleOf} = drawing;
  const steps = [...new Set(curves.flatMap(curve => curve.steps))].sort((a, b) => a - b);
  if (steps.length === 0) return h('p', {class: 'state'}, 'No such readings');
  const [left, right] = [MARGIN.left, width - MARGIN.right];
  const [top, bottom] = [MARGIN.top, height - MARGIN.bottom];
  const [first, last] = [steps[0]!, steps.at(-1)!];
  const finite = curves.flatMap(curve => curve.values).filter(value => typeof value === 'number');
  const axis = valueAxis(finite, drawing.logarithmic, Math.round(height / 45));
  const x = (step: number) =>
      left + (right - left) * (first === last ? 0.5 : (step - first) / (last - first));
  const y = (value: number) => bottom - (bottom - top) * axis.share(value);

  const grid = [
    axis.ticks.map(
        value =>
            [svg('path', {class: 'grid', d: `M${left} ${y(value)}H${right}`}),
             svg('text', {x: left - 6, y: y(value) + 4, 'text-anchor': 'end'},
                 brief(value, axis.digits))]),
    ticks(first, last, Math.round(width / 90), 1)
        .map(
            step => svg(
                'text',
                {x: x(step), y: height - 6, 'text-anchor': x(step) > right - 12 ? 'end' : 'middle'},
                commas(step))),
    svg('path', {class: 'axis', d: `M${left} ${bottom}H${right}`}),
  ];
  const crowdFirst = curves.toSorted((a, b) => (styleOf(a.rank) ?? -1) - (styleOf(b.rank) ?? -1));
  const lines = crowdFirst.map(({rank, steps, values}) => {
    const d = values.map((value, i) => {
      if (typeof value !== 'number') return '';
      const joined = typeof values[i - 1] === 'number';
      const alone = !joined && typeof values[i + 1] !== 'number';
      const point = `${x(steps[i]!).toFixed(1)} ${y(value).toFixed(1)}`;
      return joined ? `L${point}` : `M${point}${alone ? 'm-3 0h6' : ''}`;
    });
    return svg('path', {class: lineClass(styleOf(rank)), d: d.join('')});
  });
  // Marks that would lie on one another are drawn once.
  const spread =
      (marked: number[]) => [...new Map(marked.map(step => [Math.round(x(step) / 9), x(step)]))
                                 .values()];
  const broken =
      curves.flatMap(({steps, values}) => steps.filter((_, i) => typeof values[i] !== 'number'));
  const marks = [
    spread(alerts.map(alert => alert.step).filter(step => first <= step && step <= last).reverse())
        .map(at => svg('path', {class: 'alert-mark', d: `M${at} 2l5 9h-10z`})),
    spread(broken).map(
        at => svg('path', {class: 'broken-mark', d: `M${at - 3} ${top}l6 6m0 -6l-6 6`})),
  ];

  const cursor = svg('path', {class: 'cursor'});
  const caption = h('figcaption', {});
  let at = 0;
  const show = (index: number) => {
    at = Math.max(0, Math.min(steps.length - 1, index));
    cursor.setAttribute('d', `M${x(steps[at]!)} ${top}V${bottom}`);
    fill(caption, readout(drawing, steps[at]!));
    picture.setAttribute('aria-valuenow', String(steps[at]));
    picture.setAttribute('aria-valuetext', caption.textContent);
  };
  const choose = (index: number) => {
    show(index);
    drawing.cursor.step = steps[at]!;
  };
  const keydown = (event: KeyboardEvent) => {
    const leap = Math.ceil(steps.length / 10);
    const moves: Record<string, number> = {
      ArrowLeft: at - 1,
      ArrowRight: at + 1,
      PageDown: at - leap,
      PageUp: at + leap,
      Home: 0,
      End: Infinity
    };
    const target = moves[event.key];
    if (target === undefined || event.altKey) return;
    event.preventDefault();
    choose(target);
  };
  const pointermove = (event: PointerEvent) => {
    const box = picture.getBoundingClientRect();
    const share = ((event.clientX - box.left) / box.width * width - left) / (right - left);
    choose(nearest(steps, first + share * (last - first)));
  };
  const picture: SVGElement =
      svg('svg', {
        viewBox: `0 0 ${width} ${height}`,
        tabindex: 0,
        role: 'slider',
        'data-key': `chart ${key}`,
        'aria-label': `${drawing.label}, ${counted(alerts.length, 'alert')}`,
        'aria-valuemin': first,
        'aria-valuemax': last,
        on: {keydown, pointermove},
      },
          grid, cursor, lines, marks);
  show(nearest(steps, drawing.cursor.step ?? alerts[0]?.step ?? last));
  return h('figure', {class: 'chart'}, picture, caption);
}
