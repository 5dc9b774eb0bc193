// Every view of a run, in the order of the tabs.

import {callView} from './call.js';
import {callsView} from './calls.js';
import {comparisonView} from './comparison.js';
import {firstNanView} from './first_nan.js';
import {graphView} from './graph.js';
import {monitorView} from './monitor.js';
import {overviewView} from './overview.js';
import {recordsView} from './records.js';
import type {View} from './router.js';

export const RUN_VIEWS: View[] = [
  overviewView,
  callsView,
  callView,
  recordsView,
  graphView,
  comparisonView,
  monitorView,
  firstNanView,
];
