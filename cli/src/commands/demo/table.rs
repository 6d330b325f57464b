//! The figures of a scene, side by side.

/// A label, and its figure without and with Sluice.
pub type Row = (&'static str, [String; 2]);

pub fn render(rows: &[Row]) -> String {
    let line = |label: &str, without: &str, with: &str| format!("  {label:<34}{without:>16}{with:>16}\n");
    let heading = line("", "without Sluice", "with Sluice") + &format!("  {}\n", "─".repeat(66));
    rows.iter().fold(heading, |table, (label, [without, with])| table + &line(label, without, with))
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}
