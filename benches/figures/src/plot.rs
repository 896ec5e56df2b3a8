//! Draws a figure as SVG.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::figure::Figure;

const HEIGHT: u32 = 450;
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];

/// A line's name, and its points.
pub type Curve<'a> = (&'a str, Vec<(f64, f64)>);
/// A point that stands alone, and its label.
pub type Mark = (String, (f64, f64));

/// Draws lines or bars, as its rows' names decide.
pub fn draw(figure: &Figure, path: &Path) -> Result<()> {
    let numbers: Result<Vec<f64>, _> = figure.rows.iter().map(|row| row.name.parse()).collect();
    let Ok(numbers) = numbers else {
        let height = HEIGHT.max(20 * figure.rows.len() as u32);
        return on_page((&figure.caption(), height), path, |builder| bars(builder, figure));
    };
    let curve = |(index, name): (usize, &&'static str)| {
        (*name, numbers.iter().zip(&figure.rows).map(|(&x, row)| (x, row.values[index])).collect())
    };
    let curves: Vec<_> = figure.columns.iter().enumerate().map(curve).collect();
    draw_curves(&figure.caption(), [figure.variable, figure.unit], &curves, path)
}

/// Draws up to four lines, on axes that start at zero.
pub fn draw_curves(
    caption: &str,
    [x_name, y_name]: [&str; 2],
    curves: &[Curve],
    path: &Path,
) -> Result<()> {
    on_page((caption, HEIGHT), path, |builder| {
        let points = || curves.iter().flat_map(|curve| &curve.1);
        let (x, y) = (extent(points().map(|it| it.0)), extent(points().map(|it| it.1)));
        let mut chart = builder.y_label_area_size(70).build_cartesian_2d(x, y)?;
        chart.configure_mesh().max_light_lines(0).x_desc(x_name).y_desc(y_name).draw()?;
        lines(&mut chart, curves, SeriesLabelPosition::LowerRight)
    })
}

/// Draws up to four lines and some marks, on logarithmic axes.
pub fn draw_logarithmic(
    caption: &str,
    [x_name, y_name]: [&str; 2],
    (curves, marks): (&[Curve], &[Mark]),
    path: &Path,
) -> Result<()> {
    on_page((caption, HEIGHT), path, |builder| {
        let points = || curves.iter().flat_map(|it| &it.1).chain(marks.iter().map(|it| &it.1));
        let (x, y) = (span(points().map(|it| it.0), 2.0), span(points().map(|it| it.1), 3.0));
        let builder = builder.y_label_area_size(70);
        let mut chart = builder.build_cartesian_2d(x.log_scale(), y.log_scale())?;
        let (mut mesh, plain) = (chart.configure_mesh(), |value: &f64| format!("{value:.0}"));
        mesh.x_label_formatter(&plain).y_label_formatter(&plain);
        mesh.max_light_lines(0).x_desc(x_name).y_desc(y_name).draw()?;
        chart.draw_series(marks.iter().map(|(label, at)| {
            let to_the_left = Pos::new(HPos::Right, VPos::Center);
            let style = TextStyle::from(("sans-serif", 12)).pos(to_the_left);
            let label = Text::new(label.clone(), (-8, 0), style);
            EmptyElement::at(*at) + Circle::new((0, 0), 3, BLACK.filled()) + label
        }))?;
        lines(&mut chart, curves, SeriesLabelPosition::UpperRight)
    })
}

fn lines<'a, 'b: 'a>(
    chart: &mut ChartContext<'a, SVGBackend<'b>, impl CoordTranslate<From = (f64, f64)>>,
    curves: &[Curve],
    legend: SeriesLabelPosition,
) -> Result<()> {
    for ((name, points), colour) in curves.iter().zip(COLOURS) {
        let line = LineSeries::new(points.clone(), colour.stroke_width(2));
        chart.draw_series(line)?.label(*name).legend(move |at| swatch(at, colour));
    }
    Ok(chart.configure_series_labels().position(legend).draw()?)
}

fn on_page(
    (caption, height): (&str, u32),
    path: &Path,
    draw: impl FnOnce(&mut ChartBuilder<SVGBackend>) -> Result<()>,
) -> Result<()> {
    let page = SVGBackend::new(path, (900, height)).into_drawing_area();
    page.fill(&WHITE)?;
    draw(
        ChartBuilder::on(&page)
            .caption(caption, ("sans-serif", 18))
            .margin(16)
            .x_label_area_size(40),
    )?;
    Ok(page.present()?)
}

fn bars(builder: &mut ChartBuilder<SVGBackend>, figure: &Figure) -> Result<()> {
    let Figure { rows, columns, .. } = figure;
    // The room on the right is the legend's.
    let x = extent(rows.iter().map(|row| 1.25 * row.values.iter().sum::<f64>()));
    let y = (0..rows.len().saturating_sub(1)).into_segmented();
    let mut chart = builder.y_label_area_size(240).build_cartesian_2d(x, y)?;
    let name = |at: &SegmentValue<usize>| match at {
        SegmentValue::CenterOf(index) if let Some(row) = rows.get(*index) => row.name.clone(),
        _ => String::new(),
    };
    chart
        .configure_mesh()
        .disable_mesh()
        .y_labels(rows.len())
        .x_desc(figure.unit)
        .y_label_formatter(&name)
        .draw()?;
    for (index, (column, colour)) in columns.iter().zip(COLOURS).enumerate() {
        let pieces = rows.iter().enumerate().map(|(place, row)| {
            let start: f64 = row.values[..index].iter().sum();
            let low = (start, SegmentValue::Exact(place));
            let high = (start + row.values[index], SegmentValue::Exact(place + 1));
            let mut piece = Rectangle::new([low, high], colour.filled());
            piece.set_margin(3, 3, 0, 0);
            piece
        });
        chart.draw_series(pieces)?.label(*column).legend(move |at| swatch(at, colour));
    }
    Ok(chart.configure_series_labels().position(SeriesLabelPosition::LowerRight).draw()?)
}

fn extent(values: impl Iterator<Item = f64>) -> std::ops::Range<f64> {
    0.0..1.05 * values.fold(f64::EPSILON, f64::max)
}

/// From the least value to the greatest, with room of this factor at each end.
fn span(values: impl Iterator<Item = f64> + Clone, room: f64) -> std::ops::Range<f64> {
    values.clone().fold(f64::MAX, f64::min) / room..values.fold(f64::EPSILON, f64::max) * room
}

fn swatch((x, y): (i32, i32), colour: RGBColor) -> Rectangle<(i32, i32)> {
    Rectangle::new([(x, y - 5), (x + 12, y + 5)], colour.filled())
}
