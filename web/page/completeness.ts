// What an answer did not see. Every headline takes its mark and its colour from this, so that the
// page is green only where the command line would exit with 0.

import type {Completeness, Gap} from 'probe/answers';

import {type Child, h} from './dom.js';
import {counted, ended, sentence, spaced} from './format.js';
import {badge, code, MARKS, type Verdict} from './parts.js';

// It is no news that nothing has been checked while the calls still wait for their verdicts.
function worthListing(gaps: Gap[]): Gap[] {
  const waiting = gaps.some(gap => gap.kind === 'pending');
  return gaps.filter(gap => !(waiting && gap.kind === 'nothing_checked'));
}

function markOfGap({kind}: Gap): Verdict {
  return kind === 'pending' ? 'pending' : kind === 'nothing_checked' ? 'skip' : 'lost';
}

/** `found` is the mark of an answer that has found something. */
export function markOfAnswer({status, gaps}: Completeness, found: Verdict = 'fail'): Verdict {
  return status === 0 ? 'pass' : status === 1 ? found : markOfGap(gaps[0]!);
}

/** For an answer with status 2: "could not tell, because rank 1 of the job's 2 never arrived". */
export function whyUnsure({gaps}: Completeness): string {
  const [first, ...others] = worthListing(gaps);
  const more = others.length > 0 ? ` (and ${counted(others.length, 'more gap')})` : '';
  return `could not tell${first!.kind === 'pending' ? ' yet' : ''}, because ${first!.missing}${
      more}`;
}

/**
 * Takes the green from every tick inside `root` if the answer has a gap. Calls that wait for their
 * verdicts have a mark of their own, and take nothing from the others.
 */
export function withholdGreen(root: Element, {gaps}: Completeness): void {
  root.classList.toggle('incomplete', gaps.some(gap => gap.kind !== 'pending'));
}

function remedyOf({kind, remedy, detail}: Gap): Child {
  // The page asks again by itself. A detail says why waiting will not help.
  if (kind === 'pending' && !detail) return null;
  return remedy.split('`').map((part, i) => i % 2 === 1 ? code(part) : part);
}

/** Each gap, with what to do about it. */
export function gapList(gaps: Gap[]): Child {
  const items = worthListing(gaps).map(
      gap =>
          h('li', {}, badge(markOfGap(gap), spaced(gap.kind)), ' ',
            ended(sentence(gap.detail ? `${gap.missing} (${gap.detail})` : gap.missing)), ' ',
            h('span', {class: 'muted'}, remedyOf(gap))));
  return items.length > 0 && h('ul', {class: 'gaps', 'aria-label': 'Gaps'}, items);
}

/** What was left out and is no gap. A note may begin with a path, whose spelling is kept. */
export function noteLines({notes}: Completeness): Child {
  return notes.map(note => h('p', {class: 'muted'}, ended(note)));
}

/** The view's heading and its gaps. `conclusion` is said unless probe could not tell. */
export function headline(
    completeness: Completeness, conclusion: string, found: Verdict = 'fail', aside?: Child): Child {
  const mark = markOfAnswer(completeness, found);
  const unsure = completeness.status === 2;
  const [first, ...others] = worthListing(completeness.gaps);
  const saidInHeading = unsure && others.length === 0 && !first!.detail;
  const remedy = saidInHeading && remedyOf(first!);
  return [
    h('div', {class: `headline ${mark}`},
      h('span', {class: 'mark', 'aria-hidden': 'true'}, MARKS[mark]),
      h('h1', {}, sentence(unsure ? whyUnsure(completeness) : conclusion)), aside),
    saidInHeading ? remedy && h('p', {class: 'remedy'}, remedy) : gapList(completeness.gaps),
  ];
}
