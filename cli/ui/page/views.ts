// Every view of a run, in the order of the tabs.

import {comparisonView} from './comparison.js';
import {graphView} from './graph.js';
import type {View} from './router.js';

export const RUN_VIEWS: View[] = [graphView, comparisonView];
