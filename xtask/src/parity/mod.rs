//! Runs the `parity` program on each target, and holds all to one list of hashes.

mod listing;
mod matrix;
mod target;

use std::path::{self, PathBuf};
use std::thread;

use anyhow::{Context, Result, ensure};
use clap::Args;
use fs_err as fs;

use crate::workspace;
use listing::{Cell, Listing};
use matrix::Matrix;
use target::{Platform, Runner, Target};

const LIST: &str = "parity/hashes.txt";

#[derive(Args)]
pub struct Options {
    /// Where to run besides this machine [default: all on x86-64 Linux, none elsewhere].
    #[arg(long, value_delimiter = ',')]
    targets: Vec<Platform>,
    /// Rewrite the list from this machine, if all its backends and thread counts agree.
    #[arg(long, conflicts_with_all = ["targets", "model"])]
    update: bool,
    /// Take this model and this .npy or .npz file instead of the corpus, and compare with this machine.
    #[arg(long, num_args = 2, value_names = ["MODEL", "DATA"])]
    model: Vec<PathBuf>,
    /// Build with optimization, as users do.
    #[arg(long)]
    release: bool,
    /// Run the programs that an earlier `cargo build` left.
    #[arg(long)]
    no_build: bool,
}

impl Options {
    fn platforms(&self) -> Vec<Platform> {
        let emulates = cfg!(all(target_os = "linux", target_arch = "x86_64"));
        let all = self.targets.is_empty() && emulates && !self.update;
        let chosen = Platform::EMULATED.into_iter();
        chosen
            .filter(|platform| all || self.targets.contains(platform))
            .collect()
    }
}

pub fn run(options: &Options) -> Result<()> {
    let models = options.model.iter().map(path::absolute);
    let runner = Runner {
        release: options.release,
        builds: !options.no_build,
        models: models.collect::<Result<_, _>>()?,
    };
    runner.build(Platform::Native)?;
    let native = runner.write(&Target::NATIVE)?;

    let list = workspace::root().join(LIST);
    let expected = if options.update || !options.model.is_empty() {
        native[0].listing.clone()
    } else {
        let text = fs::read_to_string(&list)?;
        Listing::parse(text.lines()).context(LIST)?
    };
    let mut matrix = Matrix::new(&expected);
    matrix.add(Target::NATIVE.name, Ok(native));
    let mut targets = Vec::new();
    for platform in options.platforms() {
        match runner.build(platform) {
            Ok(()) => targets.extend(platform.targets()),
            Err(error) => matrix.add(platform.name(), Err(error)),
        }
    }
    thread::scope(|scope| {
        let runner = &runner;
        let start = |target| scope.spawn(move || rows_of(target, runner));
        for running in Vec::from_iter(targets.into_iter().map(start)) {
            for (name, cells) in running.join().expect("a failure is a result") {
                matrix.add(&name, cells);
            }
        }
    });
    print!("{matrix}");
    ensure!(
        !matrix.only_the_list_differs(),
        "parity failed, though all cells agree with each other; if the change of results is meant, \
         run `cargo xtask parity --update`"
    );
    ensure!(matrix.agrees(), "parity failed");

    if options.update {
        fs::write(&list, expected.to_string())?;
        eprintln!("wrote {LIST}");
    }
    Ok(())
}

fn rows_of(target: &Target, runner: &Runner) -> Vec<(String, Result<Vec<Cell>>)> {
    let mut rows = vec![(target.name.to_owned(), runner.write(target))];
    if target.swaps_files() {
        for (reader, writer) in [(target, &Target::NATIVE), (&Target::NATIVE, target)] {
            let name = format!("{}, files of {}", reader.name, writer.name);
            rows.push((name, runner.read(reader, writer)));
        }
    }
    rows
}
