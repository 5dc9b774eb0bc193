// Numbers and words, as the command line prints them.

import type {Real} from 'probe/answers';

/** "1,234,567". */
export function commas(count: number): string {
  return count.toLocaleString('en-US');
}

/** "1 call", "2,000 calls". */
export function counted(count: number, noun: string): string {
  return `${commas(count)} ${noun}${count === 1 ? '' : 's'}`;
}

/** With no exponent for everyday sizes: "0.25", "4,100", "1.2e-7". */
export function brief(value: Real|null|undefined, digits = 3): string {
  if (typeof value !== 'number') return value ?? '';
  const size = Math.abs(value);
  if (Number.isNaN(value)) return 'NaN';
  if (size >= 1e308) return value < 0 ? '-∞' : '∞';
  if (size >= 10 ** digits && size < 1e7) return commas(Math.round(value));
  const rounded = Number(value.toPrecision(digits));
  if (size !== 0 && (size < 1e-3 || size >= 1e7)) return rounded.toExponential();
  return rounded.toLocaleString('en-US', {maximumSignificantDigits: digits});
}

/** "lost write", of "lost_write". */
export function spaced(word: string|null): string {
  return (word ?? '').replaceAll('_', ' ');
}

/** With a capital first letter. */
export function sentence(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** With a full stop, unless it has an end already. */
export function ended(text: string): string {
  return /[.?!]$/.test(text) ? text : `${text}.`;
}

/** "2026-03-01 14:05:09", in the browser's time zone. */
export function when(unixMicros: number): string {
  return new Date(unixMicros / 1000).toLocaleString('sv-SE');
}

/** A path from its package on, if it is in an installed one. */
export function shortPath(path: string): string {
  return path.replace(/^.*\/(site|dist)-packages\//, '…/');
}
