// Two runs side by side, opened at their first divergence.

import type {Comparison, ComparisonFinding} from 'probe/answers';

import {get} from './api.js';
import {gapList, markOfAnswer, noteLines} from './completeness.js';
import {arrange, type Child, h} from './dom.js';
import {commas, counted, sentence} from './format.js';
import {type GraphPanel, loadGraph} from './graph.js';
import {askJobs, jobText, knowJob, runName} from './jobs.js';
import {badge, code} from './parts.js';
import {changed, type Context, link, type View} from './router.js';
import {empty, load, persist} from './states.js';
import {Toolbar} from './toolbar.js';

const NO_PLACE = {
  rank: null,
  step: null,
  attempt: null,
  node: null
};

// A run may be its own reference, which shows what the comparison makes of equal values.
function showChooser(bar: Toolbar, {run, params}: Context, labels: Map<string, string>): void {
  const {reference = '', fuzzy} = params;
  const labelOf = (name: string) =>
      name === run ? `${runName(run)} (itself)` : labels.get(name) ?? (name || 'Choose…');
  const options = [...new Set([reference, ...labels.keys(), run])].sort().map(
      (name): [string, string] => [name, labelOf(name)]);
  const [toggle, label] = bar.keep('fuzzy', () => {
    const input = h('input', {type: 'checkbox', checked: !!fuzzy, 'data-key': 'fuzzy'});
    return [input, h('label', {}, input, ' Pair modules whatever their classes')] as const;
  });
  toggle.onchange = () => bar.apply({fuzzy: toggle.checked ? 1 : null, ...NO_PLACE});
  const swap = bar.keep('swap', () => h('a', {}, 'Swap the runs'));
  swap.href = link('compare', {run: reference, reference: run, fuzzy});
  bar.show(
      bar.choice(
          'Reference', options, reference, name => bar.apply({reference: name, ...NO_PLACE})),
      reference !== '' && reference !== run && swap, label);
}

// Adds the latest job of each run under the run's name, and the earlier jobs of this run.
async function learnJobs(
    {run, folders, signal}: Context, labels: Map<string, string>): Promise<void> {
  const {runs} = await get('runs', {of: 'server'}, signal);
  const own = folders.includes(run) ? undefined : await askJobs(run, signal);
  for (const key of labels.keys()) {
    if (!folders.includes(key)) labels.delete(key);
  }
  for (const job of own?.jobs ?? []) labels.set(job.run, `${own!.name}, ${jobText(job)}`);
  for (const job of runs) {
    knowJob(job.run, job.name);
    if (!labels.has(job.run)) labels.set(job.run, job.name);
  }
}

function findingsCard(
    comparison: Comparison, visit: (event: Event, finding: ComparisonFinding) => void): Child {
  const {findings: [first, ...later], harmless, figures, settings, completeness} = comparison;
  const line = (finding: ComparisonFinding) => {
    const {rank, step, node, name, reason, calls} = finding;
    const href = changed({rank, step, node, attempt: null});
    return [
      node ? h('a', {href, class: 'mono', on: {click: event => visit(event, finding)}}, name) :
             h('span', {class: 'mono'}, name),
      h('span', {class: 'muted'},
        ` step ${step}, rank ${rank}${
            calls > 1 ? `, ${counted(calls, node ? 'call' : 'tensor')}` : ''}`),
      h('div', {}, reason),
    ];
  };
  const titled = (finding: ComparisonFinding) =>
      [h('strong', {}, `${sentence(finding.headline)}: `), line(finding)];
  const more = (title: string, items: Child[]) => items.length > 0 &&
      h('details', {}, h('summary', {'data-key': title}, title),
        h('ul', {}, items.map(item => h('li', {}, item))));
  const extent =
      `${counted(comparison.steps, 'step')} of ${counted(comparison.ranks, 'rank')}, by ${
          {tensor: 'every element', md5: 'checksums'}[comparison.mode] ?? comparison.mode}`;
  const mark = markOfAnswer(completeness);
  const verdict = first ?
      [badge(mark, 'First divergence'), ` ${sentence(first.headline)}`] :
      mark === 'pass' ?
      [badge(mark, 'No finding'), ` ${comparison.agreement}`] :
      [badge(mark, 'Could not tell'), ' The runs agree only as far as they could be compared'];
  return h(
      'section', {class: 'card findings', 'aria-label': 'Findings'},
      h('div', {class: 'line'}, h('h2', {}, verdict),
        h('span', {class: 'muted'}, `Compared in ${extent}`)),
      first && h('div', {}, line(first)),
      more(counted(later.length, 'further finding'), later.map(titled)),
      more(
          `Differences that lead to the same values (${commas(harmless.length)})`,
          harmless.map(titled)),
      more('What was compared', figures),
      more(
          `Settings that differ (${commas(settings.length)})`,
          settings.map(({name,
                         tested,
                         reference}) => [`${name}: `, code(tested), ' against ', code(reference)])),
      gapList(completeness.gaps), noteLines(completeness));
}

// Loads the graph into `body`, and returns the findings.
function sideBySide(
    context: Context, comparison: Comparison, bar: Toolbar, body: HTMLElement): Child {
  const {run, params} = context;
  const {rank, step, node} = comparison.findings[0] ?? {...comparison, node: ''};
  const start = params['rank'] ?
      {} :
      {rank: String(rank), step: params['step'] ?? String(step), node: params['node'] ?? node};
  const runs =
      {run, reference: params['reference'], fuzzy: params['fuzzy'], compared: comparison.compared};
  let shown: GraphPanel|undefined;
  loadGraph(
      {...context, params: {...params, ...start} as Context['params']}, bar, body, runs,
      panel => void (shown = panel), comparison.completeness);
  const visit = (event: Event, finding: ComparisonFinding) => {
    if (shown?.graph.rank !== finding.rank || shown.graph.step !== finding.step) return;
    event.preventDefault();
    void shown.reveal({node: finding.node});
  };
  return findingsCard(comparison, visit);
}

export const comparisonView: View = {
  path: 'compare',
  title: 'Compare',
  show(context) {
    const {root, run, params: {reference, fuzzy}, keep, server, folders, signal} = context;
    const chooser = Toolbar.of(context, 'chooser');
    chooser.element.classList.add('chooser');
    // The folders can be chosen at once, and while the server is away.
    const known = keep('labels', () => new Map(folders.map(name => [name, name])));
    showChooser(chooser, context, known);
    if (server) {
      persist(() => learnJobs(context, known), signal).then(() => {
        if (!signal.aborted) showChooser(chooser, context, known);
      }, () => {});
    }
    if (!reference) {
      return arrange(
          root, chooser.element,
          empty('Choose a reference', 'It is taken to be right, and this run is set beside it.'));
    }
    const pair = JSON.stringify([reference, fuzzy]);
    const findings = keep(`findings ${pair}`, () => h('div'));
    const [bar, body] = [Toolbar.of(context, `graph ${pair}`), h('div', {class: 'stack grow'})];
    arrange(root, chooser.element, findings, bar.element, body);
    void load(
        findings, signal, () => get('comparison', {run, reference, fuzzy}, signal),
        comparison => sideBySide(context, comparison, bar, body), {doing: 'Comparing'});
  },
};
