// The three scales that a graph is coloured on. Each mark has a shape and a word as well.

import type {Entry} from 'probe/answers';

import {type Child, h} from './dom.js';
import {brief} from './format.js';
import {MARKS, type Verdict} from './parts.js';

export type Scale = 'verdict'|'difference'|'overflow';

interface Mark {
  word: string;
  colour: Verdict;
  shape: string;
  text: string;
  /** Set if it is worth looking for: what the nodes around it say. */
  inside?: string;
}

function verdict(word: Verdict, inside?: string): Mark {
  return {word, colour: word, shape: MARKS[word], text: word, inside};
}

/** Worst first. */
export const SCALES: Record<Scale, Mark[]> = {
  verdict: [
    verdict('fail', 'fail inside'),
    verdict('warn', 'warn inside'),
    {...verdict('lost', 'gap inside'), word: 'gap', text: 'gap'},
    verdict('pending', 'pending inside'),
    verdict('pass'),
    {...verdict('skip'), text: 'not checked'},
    {word: 'view', colour: 'skip', shape: '○', text: 'view'},
  ],
  difference: [
    {word: 'introduced', colour: 'fail', shape: '◆', text: 'begins here', inside: 'begins inside'},
    {
      word: 'lone',
      colour: 'lost',
      shape: '±',
      text: 'extra or missing',
      inside: 'calls differ inside'
    },
    {word: 'inherited', colour: 'warn', shape: '↓', text: 'inherited', inside: 'inherited inside'},
    {word: 'unmatched', colour: 'skip', shape: '±', text: 'unmatched', inside: 'unmatched inside'},
    {word: 'rounding', colour: 'pass', shape: '≈', text: 'rounding'},
    {word: 'identical', colour: 'pass', shape: '=', text: 'identical'},
  ],
  overflow: [
    {word: 'critical', colour: 'fail', shape: '✕', text: 'critical', inside: 'critical inside'},
    {word: 'high', colour: 'warn', shape: '▲', text: 'high', inside: 'high inside'},
    {word: 'medium', colour: 'pending', shape: '●', text: 'medium', inside: 'medium inside'},
  ],
};

/**
 * It stands beside a verdict, since a call that gives a NaN may have passed or not been checked.
 */
export const NAN_MARK: Mark = {
  word: 'nan',
  colour: 'fail',
  shape: '!',
  text: 'NaN'
};

export function markOf(scale: Scale, word: string): Mark|undefined {
  return SCALES[scale].find(mark => mark.word === word);
}

export function markBadge(mark: Mark, text: Child = mark.text, kind = ''): HTMLElement {
  return h(
      'span', {class: `badge ${mark.colour} ${kind}`},
      h('span', {'aria-hidden': 'true'}, mark.shape), text);
}

/**
 * With a relative error, where that is known and says something. Where a difference begins, the
 * finding gives the error, as it was held against what rounding allows.
 */
export function differenceBadge(word: string, error: number, tested = true): Child {
  const mark = markOf('difference', word);
  if (!mark) return null;
  if (mark.shape === '±') return markBadge(mark, tested ? 'only tested' : 'only reference');
  const sized = error > 0 && word !== 'identical' && word !== 'introduced';
  return markBadge(
      mark, sized ? `${mark.text} ${brief(error, 2)}` : mark.text, mark.inside ? '' : 'quiet');
}

export function nanBadge({own, inside}: Entry): Child {
  if (own.nan) return markBadge(NAN_MARK);
  return inside.nan && markBadge(NAN_MARK, 'NaN inside', 'inside');
}

/** The entry's own mark, unless something worse lies inside it. */
export function entryBadge(entry: Entry, scale: Scale): Child {
  const [own, inside] = [markOf(scale, entry.own[scale]), markOf(scale, entry.inside[scale])];
  const worse = inside && (!own || SCALES[scale].indexOf(inside) < SCALES[scale].indexOf(own));
  if (worse && inside.inside) return markBadge(inside, inside.inside, 'inside');
  if (own && scale === 'difference')
    return differenceBadge(own.word, entry.own.error, !!entry.tested);
  const mark = own ?? inside;
  return mark && markBadge(mark, mark.text, mark.inside ? '' : 'quiet');
}
