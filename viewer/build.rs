//! Checks the shader and translates it for WebGL2, which spares the module a compiler: a tenth of its size.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use naga::back::glsl;
use naga::valid::{Capabilities, ValidationFlags, Validator};

const SHADER: &str = "src/worker/shapes.wgsl";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SHADER}");
    let module = naga::front::wgsl::parse_str(&fs::read_to_string(SHADER)?)?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module)?;
    // The default flags turn clip space over, as wgpu's own translation does.
    let options =
        glsl::Options { version: glsl::Version::Embedded { version: 300, is_webgl: true }, ..Default::default() };
    for entry in &module.entry_points {
        let stage =
            glsl::PipelineOptions { shader_stage: entry.stage, entry_point: entry.name.clone(), multiview: None };
        let mut text = String::new();
        glsl::Writer::new(&mut text, &module, &info, &options, &stage, Default::default())?.write()?;
        fs::write(PathBuf::from(env::var("OUT_DIR")?).join(format!("{}.glsl", entry.name)), text)?;
    }
    Ok(())
}
