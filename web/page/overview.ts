// A run at a glance: what failed, where, and how much was checked.

import type {DumpOverview, Overview, OverviewFinding} from 'probe/answers';

import {get} from './api.js';
import {gapList, headline, noteLines, withholdGreen} from './completeness.js';
import {type Child, fill, h} from './dom.js';
import {commas, counted, shortPath, spaced} from './format.js';
import {monitorCard} from './monitor_alerts.js';
import {badge, card, code, facts, liveBadge, table, tally, type Verdict} from './parts.js';
import {RankMap, totalOf, WORST_FIRST} from './rank_map.js';
import {callLink, causeText} from './result.js';
import {type Context, link, type View} from './router.js';
import {load, refill} from './states.js';

const DETAILED_FINDINGS = 2;
const BRIEF_FINDINGS = 6;
const PAST: Record<Verdict, string> = {
  fail: 'failed',
  warn: 'warned',
  lost: 'lost',
  pending: 'pending',
  pass: 'passed',
  skip: 'skipped'
};

function allCallsOf(run: string, {first, calls}: OverviewFinding): Child {
  return calls > 1 &&
      h('a', {href: link('calls', {run, verdict: first.verdict, op: first.op, finding: first.id})},
        'List them');
}

function findingCard(run: string, finding: OverviewFinding): HTMLElement {
  const {first} = finding;
  const verdict = first.verdict || 'fail';
  return h(
      'section', {class: `card finding ${verdict}`},
      h('div', {class: 'line'}, badge(verdict),
        h('h2', {}, h('a', {class: 'mono', href: callLink(run, first)}, first.op)),
        h('span', {}, finding.extent), allCallsOf(run, finding)),
      facts(
          ['Likely cause', causeText(first)], ['Error', first.reason],
          ['Who is wrong', finding.blame_advice], ['Spread', finding.spread_advice],
          ['Since', finding.last_pass_advice], ['Tensors', first.tensors.join(', ')],
          [
            'First call',
            [code(first.name), `, rank ${first.rank}, step ${first.step}, ${first.phase}`]
          ],
          [
            'Where',
            (first.module || first.source) &&
                code([first.module, shortPath(first.source ?? '')].filter(Boolean).join(', '))
          ]));
}

function findingRows(run: string, findings: OverviewFinding[]): HTMLElement {
  const rows = findings.map(
      ({first, extent}) =>
          [badge(first.verdict || 'fail'),
           h('a', {class: 'row-link mono', href: callLink(run, first)}, first.op),
           spaced(first.cause), extent]);
  return table(['Verdict', 'Operator', 'Likely cause', 'Calls'], rows);
}

function findingsOf(run: string, {findings, all_findings}: Overview): Child {
  const brief = findings.slice(DETAILED_FINDINGS, DETAILED_FINDINGS + BRIEF_FINDINGS);
  const rest = findings.slice(DETAILED_FINDINGS + BRIEF_FINDINGS);
  const unlisted = all_findings - findings.length;
  return [
    findings.slice(0, DETAILED_FINDINGS).map(finding => findingCard(run, finding)),
    brief.length > 0 &&
        card(
            'Further findings', findingRows(run, brief),
            rest.length > 0 &&
                h('details', {},
                  h('summary', {'data-key': 'findings'}, `${commas(rest.length)} more`),
                  findingRows(run, rest)),
            unlisted > 0 &&
                h('a', {href: link('calls', {run, verdict: 'fail,warn'})},
                  `The list of calls has ${counted(unlisted, 'more finding')}`)),
  ];
}

function coverageCard(run: string, overview: Overview): HTMLElement {
  const {records, views} = overview;
  const counts = {...overview.counts, pass: overview.counts.pass - views};
  const present = WORST_FIRST.filter(verdict => counts[verdict] > 0);
  const key = present.map(verdict => {
    const label = badge(verdict, `${commas(counts[verdict])} ${PAST[verdict]}`);
    return verdict === 'lost' ?
        label :
        h('a', {class: 'plain', href: link('calls', {run, verdict})}, label);
  });
  const checked = counts.fail + counts.warn + counts.pass;
  return card(
      [
        'Coverage ',
        h('span', {class: 'aside'},
          `${commas(checked)} of ${counted(totalOf(counts), 'call')} checked${
              views > 0 ? ', views aside' : ''}`)
      ],
      present.length > 0 &&
          [
            h('div', {class: 'share', 'aria-hidden': 'true'},
              present.map(
                  verdict => h('span', {class: verdict, style: {'flex-grow': counts[verdict]}}))),
            h('div', {class: 'line'}, key)
          ],
      facts(
          [
            'Of the passes',
            overview.accepted > 0 && `${commas(overview.accepted)} accepted by the policy`
          ],
          ['Skipped', overview.skipped], ['Judged', overview.judged],
          ['Views', views > 0 && `${commas(views)}, whose layout alone is checked`],
          [
            'Records',
            records > 0 &&
                [
                  h('a', {href: link('records', {run})}, commas(records)),
                  ' of modules, APIs or saved values, which get no verdict'
                ]
          ]),
      noteLines(overview.completeness));
}

function ranksCard(run: string, {attempts, all_attempts}: Overview): HTMLElement {
  const rows = attempts.map(
      ({rank, attempt, device, state, counts}) =>
          [h('a', {class: 'row-link', href: link('calls', {run, rank, attempt})}, rank,
             attempt > 0 && `, attempt ${attempt}`),
           device, state, commas(totalOf(counts)), tally('fail', counts.fail),
           tally('lost', counts.lost)]);
  return card(
      [
        'Ranks ',
        all_attempts > attempts.length &&
            h('span', {class: 'aside'}, `the worst ${attempts.length} of ${commas(all_attempts)}`)
      ],
      table(['Rank', 'Device', 'State', '#Calls', '#Failed', '#Lost'], rows));
}

function showRun(context: Context): void {
  const {root, run, signal} = context;
  const [summary, monitor, map, details] =
      [h('div', {class: 'stack'}), h('div'), h('div'), h('div', {class: 'columns'})];
  root.append(summary, monitor, map, details);
  monitor.hidden = true;
  const rankMap = new RankMap(map, context);
  const render = (overview: Overview) => {
    // The map costs the server far more than the totals do, so it is asked for only when they move.
    const {counts, records, monitored, only_readings, completeness, conclusion, live} = overview;
    withholdGreen(root, completeness);
    map.hidden = only_readings;
    if (!map.hidden) rankMap.refresh(totalOf(counts) === 0 && records > 0 ? 'records' : 'calls');
    monitor.hidden = !monitored;
    if (monitored && !monitor.hasChildNodes()) monitor.append(monitorCard(context));
    monitor.classList.toggle('under-headline', only_readings);
    refill(details, [!map.hidden && coverageCard(run, overview), ranksCard(run, overview)]);
    return [
      headline(completeness, conclusion, only_readings ? 'warn' : 'fail', live && liveBadge()),
      findingsOf(run, overview)
    ];
  };
  const onFailure = () => {
    map.hidden = monitor.hidden = true;
    rankMap.clear();
    fill(details);
  };
  void load(summary, signal, () => get('overview', {run}, signal), render, {live: true, onFailure});
}

function showDump(context: Context): void {
  const {root, run, signal} = context;
  const [summary, map] = [h('div', {class: 'stack'}), h('div')];
  root.append(summary, map);
  const render = (dump: DumpOverview) => {
    new RankMap(map, context).refresh('records');
    return [
      h('h1', {}, `A dump of ${counted(dump.records, 'record')}`),
      h('section', {class: 'card'},
        facts(
            ['Holds', `${counted(dump.steps, 'step')} of ${dump.ranks}`],
            ['Written with', dump.kinds.join('; ')],
            ['Gaps', gapList(dump.completeness.gaps) || 'none'],
            [
              'Verdicts',
              [
                'A dump has none. ', code(dump.check),
                ' replays its calls. If any fails or warns, it keeps a folder that ',
                code('probe ui'), ' can open.'
              ]
            ]),
        noteLines(dump.completeness)),
    ];
  };
  void load(summary, signal, () => get('dump', {run}, signal), render, {doing: 'Reading the dump'});
}

export const overviewView: View = {
  path: 'overview',
  title: 'Overview',
  show: context => context.dump ? showDump(context) : showRun(context),
};
