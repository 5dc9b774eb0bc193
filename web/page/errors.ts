// The check of one output: its scores, and on a replay its error element by element.

import type {Check, Picture, Real} from 'probe/answers';

import {get} from './api.js';
import {type Child, fill, h} from './dom.js';
import {errorMap, histogram} from './error_charts.js';
import {brief, commas, counted} from './format.js';
import {badge, code, table} from './parts.js';
import type {Context} from './router.js';
import {load} from './states.js';

const MEASURES = {
  element_score: 'Score of the worst element',
  overall_score: 'Score overall (root mean square)',
  bias_score: 'Score of the bias',
  max_absolute: 'Largest error',
  relative: 'Relative error of the whole',
  wrong_count: 'Elements beyond their allowance',
  non_finite_made: 'NaN or infinity made',
  non_finite_lost: 'NaN or infinity lost',
};
type Measure = keyof typeof MEASURES;
const FIGURES = {
  min: 'Min',
  max: 'Max',
  mean: 'Mean',
  norm: 'Norm',
  nan: 'NaN',
  infinite: 'Infinite'
};
type Figure = keyof typeof FIGURES;

// A replay takes a worker, and stores 32 bytes for each element, so a larger one waits to be asked
// for.
const ELEMENTS_UNASKED = 4_000_000;

function score(value: Real): Child {
  return typeof value === 'number' && value <= 1 ?
      brief(value) :
      badge('fail', value === 'inf' ? '∞' : brief(value));
}

function measuresTable({device, bench}: Check): Child {
  if (!device) return null;
  const cell = (key: Measure, value: Real) => key.endsWith('score') ? score(value) :
      key === 'max_absolute' || key === 'relative'                  ? brief(value) :
                                                                      commas(Number(value));
  const rows =
      (Object.keys(MEASURES) as Measure[])
          .filter(key => !key.startsWith('non_finite') || device[key] || bench?.[key])
          .map(key => [MEASURES[key], cell(key, device[key]), bench ? cell(key, bench[key]) : '–']);
  return table(
      [
        'Against the reference; a score above 1 fails', '#Device',
        bench ? '#Bench' : '#Bench (could not run)'
      ],
      rows);
}

function figuresTable({device, reference}: Picture): HTMLElement {
  const rows =
      (Object.keys(FIGURES) as Figure[])
          .filter(key => !(key === 'nan' || key === 'infinite') || device[key] || reference[key])
          .map(key => [FIGURES[key], code(brief(device[key], 8)), code(brief(reference[key], 8))]);
  return table(['Values', '#Device', '#Reference'], rows);
}

function worstTable({worst}: Picture): HTMLElement {
  const rows = worst.map(
      one =>
          [code(one.at), code(one.device), code(brief(one.reference, 9)), code(brief(one.error)),
           code(brief(one.allowed)), score(one.excess)]);
  return table(['Element', '#Device', '#Reference', '#Error', '#Allowed', '#Times allowed'], rows);
}

function figure(title: string, aside: string, ...content: Child[]): HTMLElement {
  return h(
      'figure', {class: 'stack'}, h('h3', {}, title, ' ', h('span', {class: 'aside'}, aside)),
      content);
}

function pictureOf(check: Check, picture: Picture): Child {
  const {wrong, numbers, worst} = picture;
  if (worst.length === 0)
    return h(
        'p', {},
        `All ${counted(numbers, 'element')} equal the reference, as rounded to their type.`);
  return [
    wrong === 0 && check.verdict === 'fail' &&
        h('p', {}, 'No single element is beyond its allowance; together they are.'),
    h('div', {class: 'columns'},
      figure(
          'Size of the errors',
          `${commas(wrong)} of ${counted(numbers, 'element')} beyond their allowance`,
          histogram(picture.histogram)),
      figure('Where they lie', check.tensor, errorMap(picture.map))),
    figure('Worst elements', '', worstTable(picture)),
  ];
}

/** `replaying` is said while a worker replays the call. It is false if none can. */
export function showCheck(
    root: HTMLElement, {run, signal}: Context, id: string, check: Check,
    replaying: string|false): void {
  const [figures, charts] = [h('div'), h('div', {class: 'stack'})];
  fill(
      root,
      h('div', {class: 'line'}, badge(check.verdict || 'skip'),
        code(`${check.name}: ${check.tensor}`), h('span', {}, check.problem)),
      check.tolerance && h('p', {class: 'muted'}, `Allowed: ${check.tolerance}`),
      check.device && [h('div', {class: 'columns'}, measuresTable(check), figures), charts]);
  const elements = check.shape.reduce((product, size) => product * size, 1);
  if (!replaying || !check.device || check.plain_number || elements === 0) return;
  const render = (picture: Picture) => {
    fill(figures, figuresTable(picture));
    return pictureOf(check, picture);
  };
  const button = (text: string) => h('button', {on: {click: replay}}, text);
  const replay = () => {
    fill(charts);
    const onFailure = () => charts.lastElementChild?.append(h('p', {}, button('Try again')));
    void load(
        charts, signal, () => get('errors', {run, id, output: check.name}, signal), render,
        {doing: replaying, onFailure});
  };
  if (check.verdict !== 'pass' && elements <= ELEMENTS_UNASKED) return replay();
  fill(
      charts,
      h('div', {class: 'line'}, button('Show the error of each element'),
        h('span', {class: 'muted'},
          `A worker replays the call, for ${counted(elements, 'element')}.`)));
}
