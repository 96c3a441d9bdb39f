//! Draws the headline rows as an SVG, with a panel of bars for each.

use std::fmt::Write;

use crate::rows::{GROUPS, Row};
use crate::table::{Cell, Cells, Results, number};

const COLUMNS: u32 = 2;
const MARGIN: u32 = 24;
const HEADER: u32 = 48;
const PANEL_WIDTH: u32 = 420;
const PANEL_HEIGHT: u32 = 130;
/// Where a panel's bars start, after their labels.
const AXIS: u32 = 112;
const LONGEST_BAR: f64 = 230.0;
const BAR_PITCH: u32 = 18;

/// The picture has its own background, so it is legible whatever the page's is.
const STYLE: &str = "<style>
svg { font: 12px system-ui, sans-serif }
.page { fill: #fff; stroke: #d0d7de }
text { fill: #1f2328 } .name { font-size: 14px; font-weight: 600 } .note { fill: #59636e }
.direct { fill: #0969da } .default { fill: #6cb6ff } .kvm { fill: #e16f24 } .bare { fill: #8c959f }
.range { stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
.page { fill: #0d1117; stroke: #3d444d } text { fill: #f0f6fc } .note { fill: #9198a1 }
.range { stroke: #f0f6fc }
}
</style>";

/// Fails with the name of a row that has no figure of Hardtack's.
pub fn svg(results: &Results) -> Result<String, &'static str> {
    let (mut panels, mut count) = (String::new(), 0);
    for group in &GROUPS {
        for row in group.rows.iter().filter(|row| row.is_headline) {
            let cells = results.cells(group, row);
            cells.subject.ok_or(row.name)?;
            let x = MARGIN + count % COLUMNS * PANEL_WIDTH;
            let y = MARGIN + HEADER + count / COLUMNS * PANEL_HEIGHT;
            let panel = panel(group.title, row, &cells);
            writeln!(panels, "<g transform='translate({x} {y})'>\n{panel}</g>").unwrap();
            count += 1;
        }
    }
    let width = 2 * MARGIN + COLUMNS * PANEL_WIDTH;
    let height = MARGIN + HEADER + count.div_ceil(COLUMNS) * PANEL_HEIGHT;
    Ok(format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         viewBox='0 0 {width} {height}' role='img'>
<title>Hardtack beside KVM and the bare machine</title>
{STYLE}
<rect class='page' x='0.5' y='0.5' width='{}' height='{}' rx='6'/>
<text class='note' x='{MARGIN}' y='{}'>In emulators, not on silicon. Each panel has its own scale. \
A line across the end of a bar spans its samples.</text>
{panels}</svg>\n",
        width - 1,
        height - 1,
        MARGIN + 10,
    ))
}

fn panel(group: &str, row: &Row, cells: &Cells) -> String {
    let bars = [
        ("direct", "Hardtack, direct", cells.direct),
        ("default", "Hardtack, default", cells.default),
        ("kvm", "KVM", cells.kvm),
        ("bare", "bare", cells.bare),
    ];
    let bars = bars.into_iter().filter_map(|(class, label, cell)| Some((class, label, cell?)));
    let greatest = |cell: Cell| cell.range.map_or(cell.median, |(_, most)| most);
    let longest = bars.clone().map(|(.., cell)| greatest(cell)).fold(f64::MIN_POSITIVE, f64::max);
    let length = |value: f64| value / longest * LONGEST_BAR;
    let end = |value: f64| f64::from(AXIS) + length(value);

    let better = if row.more_is_better() { "more" } else { "less" };
    let mut svg = format!(
        "<text class='name'>{}</text>\n<text class='note' y='16'>{group}: {}, {better} is better</text>\n",
        row.name, row.unit
    );
    for (index, (class, label, cell)) in (0..).zip(bars) {
        let top = 24 + index * BAR_PITCH;
        let (middle, baseline) = (top + 7, top + 11);
        writeln!(
            svg,
            "<text y='{baseline}'>{label}</text>\
             <rect class='{class}' x='{AXIS}' y='{top}' width='{:.1}' height='14'/>\
             <text x='{:.1}' y='{baseline}'>{}</text>",
            length(cell.median).max(1.0),
            end(greatest(cell)) + 6.0,
            number(cell.median)
        )
        .unwrap();
        if let Some((least, most)) = cell.range {
            let (from, to) = (end(least), end(most));
            writeln!(svg, "<path class='range' d='M{from:.1} {middle}H{to:.1}'/>").unwrap();
        }
    }
    svg
}
