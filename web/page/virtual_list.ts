// A list of any length, of which only the rows in sight are fetched and drawn.

import {type Attributes, type Child, fill, h} from './dom.js';
import {failure, persist} from './states.js';

const ROW_PX = 28;  // As --row in base.css.
const PAGE_ROWS = 200;
const KEPT_PAGES = 20;
// Browsers cap an element's height. Beyond this, the scroll bar stands for a longer list.
const MAX_PX = 8_000_000;

const GAP_PX = 12;  // As in .list-row.

/** A column is as wide as the widest cell that it has shown, if there is room. */
export interface Column {
  heading: string;
  /**
   * Set if its text may be cut: it then takes a share of the room, and at least this many pixels.
   * Where the columns need more than the window has, the list scrolls sideways.
   */
  least?: number;
  /** It claims room for no more pixels than this, however long its text. */
  most?: number;
}

export interface ListOptions<Item> {
  label: string;
  signal: AbortSignal;
  columns: Column[];
  /** Widths that do not follow the cells, as for grid-template-columns. */
  widths?: string;
  /** May give fewer at the end. */
  fetch(offset: number, count: number): Promise<Item[]>;
  /** One child for each column. */
  cells(item: Item, index: number): Child[];
  /** Where a click or Enter leads. */
  href?(item: Item): string;
  /** Makes it a tree to a screen reader, and gives each item its level and its state. */
  treeItem?(item: Item): Attributes;
  /** The user has moved to this row, by key or by click. */
  onSelect?(index: number): void;
  /** Names an item. The selection then stays with the item when the rows move. */
  keyOf?(item: Item): string;
  /** The user has moved to this item, which may have had to be fetched first. */
  onChoose?(item: Item, index: number): void;
  /** Sees each key first, and returns whether it has dealt with it. */
  onKey?(event: KeyboardEvent, item: Item, index: number): boolean;
}

let lists = 0;

function explainCutText({target}: MouseEvent): void {
  const cell = (target as Element).closest<HTMLElement>('.list-row > span');
  if (cell) cell.title = cell.scrollWidth > cell.clientWidth ? cell.textContent : '';
}

export class VirtualList<Item> {
  /** Takes the height that is left in its parent. */
  readonly element: HTMLElement;

  private readonly id = `list${++lists}`;
  private readonly rows = h('div', {class: 'list-rows', role: 'rowgroup'});
  private readonly spacer =
      h('div', {class: 'list-spacer'}, h('div', {class: 'list-window'}, this.rows));
  private readonly scroller = h('div', {class: 'list-scroller', tabindex: -1}, this.spacer);
  private readonly drawn = new Map<number, {item: Item | undefined, row: HTMLElement}>();
  private readonly pages = new Map<number, {items: Item[], version: number}>();
  private version = 0;
  private fetching = false;
  private total = 0;
  private selected = 0;
  private chosen?: string;                // The key of the selected item.
  private choosing = false;               // The user has selected a row whose item has yet to come.
  private readonly needs: number[] = [];  // By column, in pixels.
  private top = 0;                        // Of the window, in the pixels of the whole list.
  private barSetTo = 0;                   // Tells our own moves of the scroll bar from the user's.

  constructor(private readonly options: ListOptions<Item>) {
    const head =
        h('div', {class: 'list-row list-head', role: 'row', 'aria-rowindex': 1},
          options.columns.map(({heading}) => h('span', {role: 'columnheader'}, heading)));
    this.element =
        h('div', {
          class: 'list grow',
          role: 'grid',
          tabindex: 0,
          'aria-label': options.label,
          'data-key': options.label,
          style: {'--columns': options.widths ?? `repeat(${options.columns.length}, 1fr)`},
          on: {keydown: event => this.onKey(event), mouseover: event => explainCutText(event)},
        },
          head, this.scroller);
    if (options.treeItem) {
      this.element.role = 'tree';
      this.rows.role = this.scroller.role = 'none';
      head.ariaHidden = 'true';
    }
    this.scroller.addEventListener('scroll', () => this.onScroll());
    this.scroller.addEventListener('wheel', event => this.onWheel(event), {passive: false});
    const sizes = new ResizeObserver(() => this.select(this.selected));
    sizes.observe(this.scroller);
    options.signal.addEventListener('abort', () => sizes.disconnect());
  }

  /** The rows have changed. Those in sight stay until the new ones have come. */
  reset(total: number): void {
    ++this.version;
    this.total = total;
    this.selected = Math.max(0, Math.min(this.selected, total - 1));
    if (!this.options.treeItem) this.element.setAttribute('aria-rowcount', String(total + 1));
    this.spacer.style.height = `${Math.min(total * ROW_PX, MAX_PX)}px`;
    this.moveTo(this.top);
  }

  /** Also brings it into sight. */
  select(index: number): void {
    this.selected = Math.max(0, Math.min(index, this.total - 1));
    const [rowTop, height] = [this.selected * ROW_PX, this.scroller.clientHeight];
    if (height === 0) return;  // Not yet laid out.
    const far = rowTop < this.top - height || rowTop > this.top + 2 * height;
    const nearest = Math.min(rowTop, Math.max(this.top, rowTop + ROW_PX - height));
    this.moveTo(far ? rowTop - Math.floor(height / 2 / ROW_PX) * ROW_PX : nearest);
  }

  /** The item with that key is now in this row. If it was in sight, it stays where it was. */
  follow(key: string, index: number): void {
    const known = this.chosen === key;
    this.chosen = key;
    if (!known) return this.select(index);
    const shift = this.drawn.has(this.selected) ? (index - this.selected) * ROW_PX : 0;
    this.selected = index;
    this.moveTo(this.top + shift);
  }

  private itemAt(index: number): Item|undefined {
    return this.pages.get(Math.floor(index / PAGE_ROWS))?.items[index % PAGE_ROWS];
  }

  // How far the window can travel: over the list, and on the scroll bar.
  private travel(): [number, number] {
    const [whole, height] = [this.total * ROW_PX, this.scroller.clientHeight];
    return [Math.max(0, whole - height), Math.max(1, Math.min(whole, MAX_PX) - height)];
  }

  private moveTo(top: number): void {
    const [list, bar] = this.travel();
    this.top = Math.max(0, Math.min(top, list));
    this.scroller.scrollTop = list > 0 ? this.top / list * bar : 0;
    this.barSetTo = this.scroller.scrollTop;
    this.draw();
  }

  private onScroll(): void {
    if (this.scroller.scrollTop === this.barSetTo) return;
    const [list, bar] = this.travel();
    this.barSetTo = this.scroller.scrollTop;
    this.top = Math.round(Math.min(1, this.barSetTo / bar) * list);
    this.draw();
  }

  // Where the bar is scaled, a turn of the wheel would leap over rows.
  private onWheel(event: WheelEvent): void {
    if (this.total * ROW_PX <= MAX_PX || event.ctrlKey) return;
    event.preventDefault();
    this.moveTo(this.top + event.deltaY * (event.deltaMode === event.DOM_DELTA_PIXEL ? 1 : ROW_PX));
  }

  private onKey(event: KeyboardEvent): void {
    if (event.altKey || event.metaKey) return;
    const item = this.itemAt(this.selected);
    if (item !== undefined && this.options.onKey?.(event, item, this.selected)) {
      return event.preventDefault();
    }
    if (event.key === 'Enter') {
      return this.rows.querySelector<HTMLElement>('[aria-selected="true"]')?.click();
    }
    const screen = Math.max(1, Math.floor(this.scroller.clientHeight / ROW_PX) - 1);
    const moves: Record<string, number> = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: screen,
      PageUp: -screen,
      End: Infinity,
      Home: -Infinity
    };
    const move = moves[event.key];
    if (move === undefined) return;
    event.preventDefault();
    // After scrolling away, the keys go on from what is in sight.
    this.choose(
        (this.drawn.has(this.selected) ? this.selected : Math.ceil(this.top / ROW_PX)) + move);
  }

  private choose(index: number): void {
    this.chosen = undefined;
    this.choosing = true;
    this.select(index);
    this.options.onSelect?.(this.selected);
  }

  // Ties the selection to its item, and finds that item again among the rows in sight.
  private track(first: number, end: number): void {
    const {keyOf, onChoose} = this.options;
    const item = this.itemAt(this.selected);
    if (!keyOf) return;
    if (this.choosing && item !== undefined) {
      this.choosing = false;
      this.chosen = keyOf(item);
      onChoose?.(item, this.selected);
    }
    for (let index = first; index < end; ++index) {
      if (this.chosen !== undefined && this.isSelected(index)) this.selected = index;
    }
  }

  private isSelected(index: number): boolean {
    if (this.chosen === undefined) return index === this.selected;
    const item = this.itemAt(index);
    return item !== undefined && this.options.keyOf?.(item) === this.chosen;
  }

  // Columns only ever widen, so that they stand still while the list is scrolled.
  private fitColumns(rows: Element[]): void {
    const {columns, widths} = this.options;
    if (widths || rows.length === 0) return;
    const range = document.createRange();
    for (const row of [this.element.firstElementChild!, ...rows]) {
      [...row.children].forEach((cell, i) => {
        range.selectNodeContents(cell);
        const need = Math.ceil(range.getBoundingClientRect().width) + 1;
        this.needs[i] = Math.min(Math.max(this.needs[i] ?? 0, need), columns[i]!.most ?? Infinity);
      });
    }
    const leasts = this.needs.map((need, i) => Math.min(need, columns[i]!.least ?? need));
    const tracks = leasts.map(
        (least, i) => columns[i]!.least ? `minmax(${least}px, ${this.needs[i]}fr)` : `${least}px`);
    this.element.style.setProperty('--columns', tracks.join(' '));
    this.element.style.setProperty(
        '--least', `${leasts.reduce((sum, least) => sum + least + GAP_PX, GAP_PX)}px`);
  }

  private rowOf(item: Item|undefined, index: number): HTMLElement {
    const {treeItem} = this.options;
    const place = treeItem ? {role: 'treeitem', ...(item && treeItem(item))} :
                             {role: 'row', 'aria-rowindex': index + 2};
    const common = {...place, id: `${this.id}-${index}`};
    if (item === undefined)
      return h('div', {...common, class: 'list-row muted', 'aria-busy': 'true'}, '…');
    const href = this.options.href?.(item);
    return h(
        href ? 'a' : 'div', {
          ...common,
          class: 'list-row',
          href,
          tabindex: href && -1,
          on: {click: () => this.choose(index)}
        },
        this.options.cells(item, index)
            .map(cell => h('span', {role: !treeItem && 'gridcell'}, cell)));
  }

  private inSight(): [number, number] {
    const end = Math.ceil((this.top + this.scroller.clientHeight) / ROW_PX);
    return [Math.floor(this.top / ROW_PX), Math.min(this.total, end)];
  }

  private draw(): void {
    const [first, end] = this.inSight();
    this.track(first, end);
    for (const [index, {item, row}] of this.drawn) {
      if (index >= first && index < end && item === this.itemAt(index)) continue;
      if (row.contains(document.activeElement)) this.element.focus({preventScroll: true});
      row.remove();
      this.drawn.delete(index);
    }
    const added: Element[] = [];
    // Rows that stay are left in place, since moving one would lose a click on it.
    for (let index = end - 1, next: HTMLElement|null = null; index >= first; --index) {
      const item = this.itemAt(index);
      const row: HTMLElement =
          this.drawn.get(index)?.row ?? this.rows.insertBefore(this.rowOf(item, index), next);
      if (!this.drawn.has(index)) added.push(row);
      this.drawn.set(index, {item, row});
      row.setAttribute('aria-selected', String(this.isSelected(index)));
      next = row;
    }
    this.fitColumns(added);
    this.element.style.setProperty(
        '--bar', `${this.scroller.offsetWidth - this.scroller.clientWidth}px`);
    this.rows.style.transform = `translateY(${first * ROW_PX - this.top}px)`;
    this.element.style.setProperty(
        '--window', `${Math.min(this.scroller.clientHeight, this.total * ROW_PX)}px`);
    this.element.setAttribute('aria-activedescendant', `${this.id}-${this.selected}`);
    void this.fetchMissing();
  }

  // One page at a time, so that dragging the bar asks only for where it comes to rest.
  private async fetchMissing(): Promise<void> {
    const [first, end] = this.inSight();
    const page = [first, end - 1]
                     .map(index => Math.floor(index / PAGE_ROWS))
                     .find(number => this.pages.get(number)?.version !== this.version);
    if (this.fetching || page === undefined || end <= first) return;
    this.fetching = true;
    const {version, options} = this;
    try {
      const items = await persist(() => options.fetch(page * PAGE_ROWS, PAGE_ROWS), options.signal);
      this.pages.delete(page);
      this.pages.set(page, {items, version});
      if (this.pages.size > KEPT_PAGES) this.pages.delete(this.pages.keys().next().value!);
      this.fetching = false;
      this.draw();
    } catch (error) {
      if (!options.signal.aborted) fill(this.element, failure(error));
    }
  }
}
