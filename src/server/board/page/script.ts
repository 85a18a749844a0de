/// <reference path="./text-modules.d.ts" />
import admission from './script/admission.browser.js';
import api from './script/api.browser.js';
import dialog from './script/dialog.browser.js';
import dom from './script/dom.browser.js';
import feed from './script/feed.browser.js';
import filter from './script/filter.browser.js';
import format from './script/format.browser.js';
import header from './script/header.browser.js';
import keyList from './script/key-list.browser.js';
import keyPanel from './script/key-panel.browser.js';
import main from './script/main.browser.js';
import names from './script/names.browser.js';
import outcomes from './script/outcomes.browser.js';
import overview from './script/overview.browser.js';
import questions from './script/questions.browser.js';
import session from './script/session.browser.js';
import spelling from './script/spelling.browser.js';

/** Each comes after those that it imports. */
const modules = [
  dom,
  spelling,
  names,
  format,
  api,
  feed,
  header,
  overview,
  filter,
  keyList,
  admission,
  keyPanel,
  questions,
  dialog,
  outcomes,
  session,
  main,
];

/**
 * The page's modules as one script, so that the page is one response and needs no build step. They share a
 * scope here, so their top-level names must differ, and an import cannot rename anything.
 */
export const script = modules.join('\n').replace(/^import [^;]+;|^export /gm, '');
