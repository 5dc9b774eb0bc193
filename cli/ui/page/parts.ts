// Small pieces that the views share.

import {type Child, h} from './dom.js';
import {commas} from './format.js';

export type Verdict = 'fail'|'warn'|'pending'|'skip'|'pass'|'lost';

/** Each verdict has a shape as well as a colour. */
export const MARKS: Record<Verdict, string> = {
  fail: '✕',
  warn: '▲',
  pending: '…',
  skip: '–',
  pass: '✓',
  lost: '?',
};

export function badge(verdict: Verdict, text: string = verdict): HTMLElement {
  return h(
      'span', {class: `badge ${verdict}`}, h('span', {'aria-hidden': 'true'}, MARKS[verdict]),
      text);
}

/** A count that stands out, with its verdict's mark, unless it is zero. */
export function tally(verdict: Verdict, count: number): HTMLElement {
  return count > 0 ? badge(verdict, commas(count)) : h('span', {class: 'muted'}, '0');
}

export function code(text: Child): HTMLElement {
  return h('code', {}, text);
}

export function card(title: Child, ...content: Child[]): HTMLElement {
  return h('section', {class: 'card'}, h('h2', {}, title), content);
}

/** Labels and their values. A row with no value is left out. */
export function facts(...rows: [string, Child][]): HTMLElement {
  const given = rows.filter(([, value]) => value || value === 0);
  return h(
      'dl', {class: 'facts'},
      given.map(([label, value]) => [h('dt', {}, label), h('dd', {}, value)]));
}

/** A heading that begins with "#" is of numbers, which are set to the right. */
export function table(headings: string[], rows: Child[][]): HTMLElement {
  const kind = (column: number) => headings[column]?.startsWith('#') && 'number';
  const head =
      headings.map((text, i) => h('th', {scope: 'col', class: kind(i)}, text.replace(/^#/, '')));
  const body = rows.map(row => h('tr', {}, row.map((cell, i) => h('td', {class: kind(i)}, cell))));
  return h(
      'div', {class: 'table'},
      h('table', {}, h('thead', {}, h('tr', {}, head)), h('tbody', {}, body)));
}

/** A control with its label above it, for an element of class "toolbar". */
export function field(label: string, control: HTMLElement): HTMLElement {
  return h('label', {class: 'field'}, h('span', {}, label), control);
}

/**
 * `options` are values with their labels. Its `data-key` keeps the focus when the view is redrawn.
 */
export function choice(
    label: string, options: [string, string][], chosen: string|undefined,
    onChoose: (value: string) => void): HTMLElement {
  const select: HTMLSelectElement =
      h('select',
        {'aria-label': label, 'data-key': label, on: {change: () => onChoose(select.value)}},
        options.map(([value, text]) => h('option', {value, selected: value === chosen}, text)));
  return field(label, select);
}

/** A text box that applies on Enter, or when it is emptied. */
export function filterBox(
    label: string, value: string|undefined, example: string,
    onApply: (value: string) => void): HTMLElement {
  const apply = () => onApply(input.value.trim());
  const input: HTMLInputElement = h('input', {
    type: 'search',
    value,
    placeholder: example,
    size: Math.max(8, example.length + 2),
    spellcheck: 'false',
    'data-key': label,
    on: {change: apply, input: () => input.value === '' && apply()},
  });
  return field(label, input);
}
