//! Sluice's real workers and sidecar engine against a strict provider, in virtual time.
//!
//! `SLUICE_SEEDS` sets how many seeds each scenario runs. `SLUICE_ROWS` keeps only the scenarios whose names hold
//! one of its comma-separated phrases. `--nocapture` prints the figures as rows of a table.

mod figures;
mod fleet;
mod learning;
mod log;
mod routing;
mod saturation;
mod scenario;
mod sharing;
mod world;
