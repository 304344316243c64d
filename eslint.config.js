'use strict';

const js = require('@eslint/js');
const globals = require('globals');

module.exports = [
  { ignores: ['**/target/'] },
  js.configs.recommended,
  { ignores: ['crates/**'], languageOptions: { sourceType: 'commonjs', globals: globals.node } },
  { files: ['crates/**/*.js'], languageOptions: { sourceType: 'script', globals: globals.browser } },
];
