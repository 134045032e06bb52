// Goalward viewer: an exported site replaces this file with its runs.
const RECORDED = null;
