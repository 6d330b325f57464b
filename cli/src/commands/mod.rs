//! One module for each command.

pub mod check;
pub mod demo;
pub mod estimate;
pub mod init;
pub mod key;
pub mod render;
pub mod simulate;
pub mod up;
