//! Plots, as SVG.

mod chart;
mod heat_map;
mod lines;
mod losses;
mod scatter;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use posology_lab::OutputKind;

pub use self::heat_map::{heat_map, matrix};
pub use self::lines::lines;
pub use self::losses::losses;
pub use self::scatter::{axis_titles, projection_title, scatter};
use crate::terminal::harmless;

const BLUE: &str = "#0072b2";
const ORANGE: &str = "#d55e00";
const GREEN: &str = "#009e73";
/// Of the first series, the second and the third.
const COLOURS: [&str; 3] = [BLUE, ORANGE, GREEN];

const PLOT_FILE: OutputKind = OutputKind { description: "a Posology plot", matches_content: is_plot };
/// The end of every plot's root tag, and its background.
const PREAMBLE_END: &str =
    "font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n";

/// Parses the value of `--plot`. Rejects another extension, and a path whose file must not be replaced.
pub fn svg_path(argument: &str) -> Result<PathBuf> {
    let path = PathBuf::from(argument);
    ensure!(path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg")), "a plot is an .svg file");
    PLOT_FILE.check_path(&path, &[])?;
    Ok(path)
}

fn is_plot(content: &mut dyn Read) -> bool {
    io::read_to_string(content).is_ok_and(|svg| svg.starts_with("<svg ") && svg.contains(PREAMBLE_END))
}

pub struct Svg(String);

impl Svg {
    fn new(width: f64, height: f64, title: &str) -> Self {
        let mut svg = Self(format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' viewBox='0 0 {width} {height}' \
             {PREAMBLE_END}"
        ));
        svg.text([16.0, 26.0], "font-size='15' font-weight='bold'", title);
        svg
    }

    /// Adds an element that holds none of the user's text.
    fn shape(&mut self, element: std::fmt::Arguments) {
        self.0 += &format!("<{element}/>\n");
    }

    fn text(&mut self, [x, y]: [f64; 2], attributes: &str, text: &str) {
        // XML has no way to write these two, or most control characters.
        let text = harmless(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        self.0 += &format!("<text x='{x:.1}' y='{y:.1}' {attributes}>{text}</text>\n");
    }

    fn dot(&mut self, [x, y]: [f64; 2], colour: &str, opacity: f64) {
        self.shape(format_args!("circle cx='{x:.1}' cy='{y:.1}' r='4' fill='{colour}' fill-opacity='{opacity}'"));
    }

    /// Says what a colour stands for, above this point of a frame's top.
    fn key(&mut self, [left, top]: [f64; 2], colour: &str, label: &str) {
        self.dot([left + 6.0, top - 20.0], colour, 1.0);
        self.text([left + 16.0, top - 16.0], "", label);
    }

    pub fn save(self, path: &Path) -> posology_lab::Result<()> {
        posology_lab::write_atomically(path, (self.0 + "</svg>\n").as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_title_stays_text_that_xml_allows() {
        let Svg(svg) = Svg::new(1.0, 1.0, "</text>&\u{1b}\u{ffff}");
        assert!(svg.ends_with(">&lt;/text&gt;&amp;\u{fffd}\u{fffd}</text>\n"), "{svg}");
    }
}
