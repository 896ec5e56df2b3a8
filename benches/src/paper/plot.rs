//! Draws a figure as SVG.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use super::figure::Figure;

const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];

pub fn draw(figure: &Figure, path: &Path) -> Result<()> {
    let height = 450.max(20 * figure.rows.len() as u32);
    let page = SVGBackend::new(path, (900, height)).into_drawing_area();
    page.fill(&WHITE)?;
    let mut builder = ChartBuilder::on(&page);
    builder.caption(figure.caption(), ("sans-serif", 18)).margin(16).x_label_area_size(40);
    let numbers: Result<Vec<f64>, _> = figure.rows.iter().map(|row| row.name.parse()).collect();
    match numbers {
        Ok(numbers) => lines(&mut builder, figure, &numbers)?,
        Err(_) => bars(&mut builder, figure)?,
    }
    Ok(page.present()?)
}

fn lines(builder: &mut ChartBuilder<SVGBackend>, figure: &Figure, numbers: &[f64]) -> Result<()> {
    let values = figure.rows.iter().flat_map(|row| row.values.iter().copied());
    let (x, y) = (extent(numbers.iter().copied()), extent(values));
    let mut chart = builder.y_label_area_size(70).build_cartesian_2d(x, y)?;
    chart.configure_mesh().max_light_lines(0).x_desc(figure.variable).y_desc(figure.unit).draw()?;
    for (index, (column, colour)) in figure.columns.iter().zip(COLOURS).enumerate() {
        let points = numbers.iter().zip(&figure.rows).map(|(&x, row)| (x, row.values[index]));
        let line = LineSeries::new(points, colour.stroke_width(2));
        chart.draw_series(line)?.label(*column).legend(move |at| swatch(at, colour));
    }
    Ok(chart.configure_series_labels().position(SeriesLabelPosition::LowerRight).draw()?)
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

fn swatch((x, y): (i32, i32), colour: RGBColor) -> Rectangle<(i32, i32)> {
    Rectangle::new([(x, y - 5), (x + 12, y + 5)], colour.filled())
}
