// A call in brief, as `probe results --json` gives it.

import type {Result} from 'probe/answers';

import {type Child, h} from './dom.js';
import {spaced} from './format.js';
import {badge} from './parts.js';
import {link} from './router.js';

/** With the step, since a dump numbers its records anew in each. */
export function callLink(run: string, {id, step}: {id: string, step: number}): string {
  return link('call', {run, id, step});
}

/** Only the layout of a view is checked, so a view that passed gets no tick. */
export function verdictBadge({view, verdict}: Result): HTMLElement {
  return view && verdict === 'pass' ? badge('skip', 'view') : badge(verdict || 'pending');
}

export function causeText({cause, cause_detail}: Result): Child {
  if (!cause) return null;
  if (cause === 'unknown' && !cause_detail) return 'no known pattern fits';
  return [h('strong', {}, spaced(cause)), cause_detail && `: ${cause_detail}`];
}
