// Every view of a run, in the order of the tabs.

import type {View} from './router.js';

export const RUN_VIEWS: View[] = [];
