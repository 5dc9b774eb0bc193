// Two runs side by side, opened at their first divergence.

import {get} from './api.js';
import {arrange, type Child, h} from './dom.js';
import {commas, counted, sentence} from './format.js';
import {type GraphPanel, loadGraph} from './graph.js';
import {badge, code} from './parts.js';
import {changed, type Context, link, type View} from './router.js';
import type {Runs} from './runs.js';
import {empty, load, message, persist} from './states.js';
import {Toolbar} from './toolbar.js';

interface Finding {
  headline: string;
  name: string;
  node: string;
  rank: number;
  step: number;
  reason: string;
  calls: number;
}

interface Comparison {
  compared: string;
  findings: Finding[];
  settings: {name: string, tested: string, reference: string}[];
  notes: string[];
  incomplete: boolean;
  mode: string;
  ranks: number;
  steps: number;
  /** The first that were compared. */
  rank: number;
  step: number;
}

const NO_PLACE = {rank: null, step: null, attempt: null, node: null};

// A run may be its own reference, which shows what the comparison makes of equal values.
function showChooser(bar: Toolbar, {run, params}: Context, names: string[]): void {
  const {reference = '', fuzzy} = params;
  const options = [...new Set([reference, ...names, run])].sort().map(
      (name): [string, string] => [name, name === run ? `${name} (itself)` : name || 'Choose…']);
  const [toggle, label] = bar.keep('fuzzy', () => {
    const input = h('input', {type: 'checkbox', checked: !!fuzzy, 'data-key': 'fuzzy'});
    return [input, h('label', {}, input, ' Pair modules whatever their classes')] as const;
  });
  toggle.onchange = () => bar.apply({fuzzy: toggle.checked ? 1 : null, ...NO_PLACE});
  const swap = bar.keep('swap', () => h('a', {}, 'Swap the runs'));
  swap.href = link('compare', {run: reference, reference: run, fuzzy});
  bar.show(
      bar.choice('Reference', options, reference, name => bar.apply({reference: name, ...NO_PLACE})),
      reference !== '' && reference !== run && swap, label);
}

function findingsCard(
    comparison: Comparison, visit: (event: Event, finding: Finding) => void): Child {
  const {findings: [first, ...later], settings, notes, incomplete} = comparison;
  const line = (finding: Finding) => {
    const {rank, step, node, name, reason, calls} = finding;
    const href = changed({rank, step, node, attempt: null});
    return [
      h('a', {href, class: 'mono', on: {click: event => visit(event, finding)}}, name),
      h('span', {class: 'muted'},
        ` step ${step}, rank ${rank}${calls > 1 ? `, ${counted(calls, 'call')}` : ''}`),
      h('div', {}, reason),
    ];
  };
  const more = (title: string, items: Child[]) => items.length > 0 &&
      h('details', {}, h('summary', {'data-key': title}, title), h('ul', {}, items.map(item => h('li', {}, item))));
  const extent =
      `${counted(comparison.steps, 'step')} of ${counted(comparison.ranks, 'rank')}, by ${
          {tensor: 'every element', md5: 'checksums'}[comparison.mode] ?? comparison.mode}`;
  const verdict = first ? [badge('fail', 'First divergence'), ` ${sentence(first.headline)}`] :
      incomplete ? [badge('warn', 'Could not tell'), ' No divergence in what could be compared'] :
                   [badge('pass', 'No divergence'), ' The runs agree, within rounding'];
  return h(
      'section', {class: 'card findings', 'aria-label': 'Findings'},
      h('div', {class: 'line'}, h('h2', {}, verdict),
        h('span', {class: 'muted'}, `Compared in ${extent}`)),
      first && h('div', {}, line(first)),
      more(
          counted(later.length, 'further finding'),
          later.map(f => [h('strong', {}, `${sentence(f.headline)}: `), line(f)])),
      more(
          `Settings that differ (${commas(settings.length)})`,
          settings.map(({name,
                         tested,
                         reference}) => [`${name}: `, code(tested), ' against ', code(reference)])),
      notes.map(note => h('p', {class: 'muted'}, message(note))));
}

// Loads the graph into `body`, and returns the findings.
function sideBySide(context: Context, comparison: Comparison, bar: Toolbar, body: HTMLElement): Child {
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
      panel => void (shown = panel));
  const visit = (event: Event, finding: Finding) => {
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
    const known = keep('names', () => ({names: folders}));
    showChooser(chooser, context, known.names);
    if (server) {
      persist(() => get<Runs>('runs', {of: 'server'}, signal), signal).then(({runs}) => {
        known.names = [...folders, ...runs.map(other => other.name)];
        if (!signal.aborted) showChooser(chooser, context, known.names);
      }, () => {});
    }
    if (!reference) {
      return arrange(root, chooser.element,
          empty('Choose a reference', 'It is taken to be right, and this run is set beside it.'));
    }
    const pair = JSON.stringify([reference, fuzzy]);
    const findings = keep(`findings ${pair}`, () => h('div'));
    const [bar, body] = [Toolbar.of(context, `graph ${pair}`), h('div', {class: 'stack grow'})];
    arrange(root, chooser.element, findings, bar.element, body);
    void load(
        findings, signal, () => get<Comparison>('comparison', {run, reference, fuzzy}, signal),
        comparison => sideBySide(context, comparison, bar, body), {doing: 'Comparing'});
  },
};
