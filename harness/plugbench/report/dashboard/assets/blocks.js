// The blocks of plugbench.report.document, which a terminal shows too.

const withCode = (text) =>
  text.split(/`([^`]+)`/).map((piece, at) => (at % 2 ? make("code", piece) : piece));

const BLOCKS = {
  Heading: ({ text }) => make("h3", text),
  Paragraph: ({ text }) => make("p", withCode(text)),
  Code: ({ lines }) => make("pre", lines.join("\n")),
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
