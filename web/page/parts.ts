// Small pieces that the views share.

import {type Child, fill, h} from './dom.js';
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

/** It is hidden while the page is cut off, since it may then no longer be true. */
export function liveBadge(): HTMLElement {
  return h('span', {class: 'badge pending live'}, '● training now');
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

export type Options = [value: string, label: string][];

/**
 * Changes a `choice` in place. Options that are the same are left alone, as its list may be open.
 */
export function offer(
    control: HTMLElement, options: Options, chosen: string|undefined,
    onChoose: (value: string) => void): HTMLElement {
  const select = control.querySelector('select')!;
  const present = [...select.options].map(option => [option.value, option.textContent]);
  if (JSON.stringify(present) !== JSON.stringify(options)) {
    fill(select, options.map(([value, text]) => h('option', {value}, text)));
  }
  const index = Math.max(0, options.findIndex(([value]) => value === chosen));
  if (select.selectedIndex !== index) select.selectedIndex = index;
  select.onchange = () => onChoose(select.value);
  return control;
}

/** A drop-down list, which `offer` fills. */
export function choice(label: string): HTMLElement {
  return field(label, h('select', {'aria-label': label, 'data-key': label}));
}
