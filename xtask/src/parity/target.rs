//! The machines, real and emulated, and how the program gets onto each.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::Platform::{Arm, Native, Wasm, Windows, X86};
use super::listing::Cell;
use crate::{process, workspace};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Platform {
    /// This machine, which always runs.
    Native,
    /// x86 without AVX, under QEMU.
    X86,
    /// Three Arm CPUs, under QEMU.
    Arm,
    /// WebAssembly, under Node.
    Wasm,
    /// Windows, under Wine.
    Windows,
}

impl Platform {
    pub const EMULATED: [Self; 4] = [Self::X86, Self::Arm, Self::Wasm, Self::Windows];

    /// Its name on the command line, here and for `tools/cross/run.sh`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::X86 => "x86",
            Self::Arm => "arm",
            Self::Wasm => "wasm",
            Self::Windows => "windows",
        }
    }

    pub fn targets(self) -> Vec<&'static Target> {
        TARGETS
            .iter()
            .filter(|target| target.platform == self)
            .collect()
    }

    /// A command that runs `program` with Cargo set up for this platform.
    fn cross(self, program: &str) -> Command {
        workspace::cross(self.name(), program)
    }
}

pub struct Target {
    pub name: &'static str,
    platform: Platform,
    /// QEMU's name for the CPU if it has one, the backend that must be the best on it, and how many cells to fill there.
    emulated: Option<[&'static str; 3]>,
}

static TARGETS: [Target; 6] = [
    Target::on("x86 nehalem", X86, Some(["Nehalem", "portable", "brief"])),
    Target::on("arm cortex-a53", Arm, Some(["cortex-a53", "neon", "brief"])),
    Target::on(
        "arm cortex-a76",
        Arm,
        Some(["cortex-a76", "neon-dotprod", "best"]),
    ),
    // Pointer authentication is very slow to emulate, and no concern of the kernels.
    Target::on("arm max", Arm, Some(["max,pauth=off", "neon-i8mm", "best"])),
    Target::on("wasm", Wasm, Some(["", "simd128", "brief"])),
    Target::on("windows", Windows, None),
];

impl Target {
    pub const NATIVE: Self = Self::on("native", Native, None);

    const fn on(
        name: &'static str,
        platform: Platform,
        emulated: Option<[&'static str; 3]>,
    ) -> Self {
        Self {
            name,
            platform,
            emulated,
        }
    }

    /// Whether it runs this machine's files, and the reverse. One Arm CPU stands for all.
    pub fn swaps_files(&self) -> bool {
        ["windows", "wasm", "arm cortex-a76"].contains(&self.name)
    }

    /// Where it leaves its models, under a name that is awkward on purpose.
    fn folder(&self) -> PathBuf {
        let name = format!("modèles de {}", self.name);
        workspace::target().join("parity").join(name)
    }
}

pub struct Runner {
    pub release: bool,
    pub builds: bool,
    /// Paths of models and of their data in turn; none for the corpus.
    pub models: Vec<PathBuf>,
}

impl Runner {
    /// Installs what the platform needs, and builds the program for it.
    pub fn build(&self, platform: Platform) -> Result<()> {
        let mut cargo = match platform {
            Native if self.builds => workspace::cargo(),
            Native => return Ok(()),
            Arm | Wasm | Windows if self.builds => platform.cross("cargo"),
            _ => return process::run(platform.cross("true").current_dir(workspace::root())),
        };
        cargo.args(["build", "--package", "parity"]);
        cargo.args(self.release.then_some("--release"));
        process::run(cargo.current_dir(workspace::root()))
    }

    /// Has `target` make, save and run the models.
    pub fn write(&self, target: &Target) -> Result<Vec<Cell>> {
        self.run(target, &[], target)
    }

    /// Has `reader` run the models that `writer` saved.
    pub fn read(&self, reader: &Target, writer: &Target) -> Result<Vec<Cell>> {
        self.run(reader, &["--read"], writer)
    }

    fn run(&self, target: &Target, flags: &[&str], owner: &Target) -> Result<Vec<Cell>> {
        eprintln!("running on {}", target.name);
        let mut command = self.program(target.platform);
        command.args(flags).arg(owner.folder());

        for pair in self.models.chunks(2) {
            command.arg("--model").args(pair);
        }
        if let Some([cpu, _, extent]) = target.emulated {
            command.env("QEMU_CPU", cpu).args(["--extent", extent]);
        }
        let printed = process::output(command.current_dir(workspace::root()))?;
        let cells = Cell::parse_all(&String::from_utf8(printed)?)?;
        if let Some([_, expected, _]) = target.emulated {
            let best = &cells[0].backend;
            ensure!(
                best == expected,
                "its best backend is {best}, not {expected}"
            );
        }
        Ok(cells)
    }

    fn program(&self, platform: Platform) -> Command {
        let built = format!("{}/parity", if self.release { "release" } else { "debug" });
        let native = workspace::target().join(format!("{built}{}", env::consts::EXE_SUFFIX));
        let mut start = platform.cross("start");
        match platform {
            Native => return Command::new(native),
            X86 => start.arg(native),
            Arm => start.arg(built),
            Wasm => start.arg(built + ".wasm"),
            Windows => start.arg(built + ".exe"),
        };
        start
    }
}
