// The blocks of plugbench.report.document, which a terminal shows too.

const withCode = (text) =>
  text.split(/`([^`]+)`/).map((piece, at) => (at % 2 ? make("code", piece) : piece));

// Its lines break between words, and not after an option's dashes.
function commandOf(text) {
  const pieces = text.split(/(\s+)/).map((piece, at) => (at % 2 ? piece : make("code", piece)));
  const words = text.match(/'[^']*'|\S+/g) ?? [];
  const cut = distinct(words.flatMap((word) => word.match(/(?<=…\/)[^:',]+/g) ?? []));
  const advice = `In place of each …, fill in the folder that holds ${cut.join(" or ")}.`;
  return [make("pre", pieces), cut.length > 0 && make("p.small.fill-in", advice)];
}

const BLOCKS = {
  Heading: ({ text }) => make("h3", text),
  Paragraph: ({ text }) => make("p", withCode(text)),
  Code: ({ lines }) => commandOf(lines.join("\n")),
  Table: ({ headers, rows }) => table(headers, rows),
  Bullets: ({ lead, items }) => [
    lead && make("p", make("b", lead)),
    make(
      "ul",
      items.map((item) => make("li", withCode(item))),
    ),
  ],
};

const blocksOf = (blocks) => blocks.map((block) => BLOCKS[block.kind](block));
