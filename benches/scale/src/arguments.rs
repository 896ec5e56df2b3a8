//! The command line.

use std::path::PathBuf;

xflags::xflags! {
    /// Simulates fleets of Hushfire nodes.
    cmd scale {
        /// What measure.py has written.
        required costs: PathBuf
        /// The default is 1.
        optional --seed number: u64
        /// Repeat HACHER's scale-out study.
        cmd study {
            /// The SVG file to draw.
            required plot: PathBuf
            /// A trace in the format of Azure Functions' of 2021. The default is a synthetic one.
            optional --trace file: PathBuf
        }
        /// Print predictions beside what a real cluster did.
        cmd check {
            /// What replay.py has written.
            required replays: PathBuf
        }
    }
}
