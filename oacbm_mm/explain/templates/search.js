// Finds concepts by their words, in any order, case, number or English spelling, with or without accents.

const LETTERS = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ı: "i", ς: "σ" };

// Each takes a British and an American spelling to one form, which need not be a word.
const SPELLINGS = [
  [/gray/, "grey"],
  [/(?<=..)ou(?=r|$)/, "o"],
  [/(?<=..[bght])r(?=e[sd]?$)e/, "er"],
  [/(?<=..[bght]er)(?=d$)/, "e"],
  [/(?<=..[iy])s(?=e|ing|ation)/, "z"],
  [/(?<=.)[ao]e(?=..)/, "e"],
  [/(?<=^m)ou(?=l[dt]|stach)/, "o"],
  [/^mostach/, "mustach"],
  [/^tyre/, "tire"],
  [/^kerb/, "curb"],
  [/^plough/, "plow"],
  [/^draught/, "draft"],
  [/^disk/, "disc"],
  [/^chequer/, "checker"],
  [/^aluminium/, "aluminum"],
  [/^aeroplane|^airplane/, "plane"],
  [/^jewellery/, "jewelry"],
  [/sulph/, "sulf"],
  [/ogue(?=s?$)/, "og"],
  [/(?<=..)ence(?=s?$)/, "ense"],
  [/ll/g, "l"],
];

const IRREGULAR = new Map(
  Object.entries({
    feet: "foot", teeth: "tooth", geese: "goose", mice: "mouse", men: "man", women: "woman",
    children: "child", people: "person", cacti: "cactus", fungi: "fungus", calyces: "calyx",
  }),
);

// Each takes a plural or a participle towards its stem: leaves and leaf, stripes and striped.
const ENDINGS = [
  [/(?<=..)ae$/, "a"],
  [/(?<=..)(ies|ied|ie)$/, "y"],
  [/(?<=..)ve[sd]?$/, "f"],
  [/(?<=.[^s])s$/, ""],
  [/(?<=...)(ed|ing)$|(?<=^ey)ed$/, ""],
  [/(?<=..)e$/, ""],
  [/(?<=..[^s])s$/, ""],
  [/([^aeiou\d])\1$/, "$1"],
];

const rewrite = (word, rules) => rules.reduce((text, [pattern, to]) => text.replace(pattern, to), word);

function plainWords(text) {
  const bare = text.normalize("NFKD").toLowerCase().replace(/[\u0300-\u036f]/g, "").normalize("NFC");
  return bare.replace(/./g, (letter) => LETTERS[letter] ?? letter).match(/[\p{L}\p{M}\p{N}\p{So}]+/gu) ?? [];
}

function wordForms(plain) {
  const spelled = rewrite(plain, SPELLINGS);
  return { plain, spelled, stem: rewrite(IRREGULAR.get(plain) ?? spelled, ENDINGS) };
}

// Neighbours are also joined, so that "undertail" finds "under tail".
function searchKeys([part, attribute, facet]) {
  const words = plainWords(`${part} ${attribute}`);
  const joined = words.slice(1).map((word, index) => words[index] + word);
  return { words: words.map(wordForms), extras: [...joined, ...plainWords(facet)].map(wordForms) };
}

// From 0 for a whole word to 3 for the inside of one. Infinity if the typed word is not there.
function wordDistance(typed, { words, extras }) {
  const same = (word) => word.stem === typed.stem;
  const begins = (word) => word.plain.startsWith(typed.plain) || word.spelled.startsWith(typed.spelled);
  const holds = (word) => word.plain.includes(typed.plain) || (typed.stem.length > 2 && word.stem.includes(typed.stem));
  if (words.some(same)) return 0;
  if (extras.some(same)) return 1;
  if (words.some(begins) || extras.some(begins)) return 2;
  return words.some(holds) ? 3 : Infinity;
}

// Each concept's distance from the query. `wording(k)` is its row's text, so "no petal" finds what it shows.
function searchDistances(query, keys, wording) {
  const typed = plainWords(query).map(wordForms);
  const distance = (word, k) => {
    const found = wordDistance(word, keys[k]);
    return found > 1 && plainWords(wording(k)).includes(word.plain) ? 1 : found;
  };
  return keys.map((_, k) => sum(typed.map((word) => distance(word, k))));
}
