//! Records the sources, embeds the viewer, and links libtorch.

#[path = "src/system/git.rs"]
mod git;

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use flate2::Compression;
use flate2::write::GzEncoder;

fn main() {
    record_sources();
    embed_viewer();
    if env::var_os("CARGO_FEATURE_TORCH").is_some() {
        compile_shim();
        link_libtorch();
    }
}

/// Records what the binaries are built from: bundles name the commit, and `trainer` refuses a `trainer-torch` of other
/// sources. Git is asked only when a source changes, so that a commit alone costs no rebuild.
fn record_sources() {
    let mut hasher = DefaultHasher::new();
    for path in ["src", "presets", "../shared/src"] {
        println!("cargo::rerun-if-changed={path}");
        hash_tree(Path::new(path), &mut hasher);
    }
    println!("cargo::rustc-env=LOCKSTEP_SOURCES={:016x}", hasher.finish());
    if let Some((commit, dirty)) = git::state(Path::new(".")) {
        println!("cargo::rustc-env=LOCKSTEP_COMMIT={commit}");
        if dirty {
            println!("cargo::rustc-env=LOCKSTEP_DIRTY=1");
        }
    }
}

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) {
    let Ok(entries) = fs::read_dir(path) else { return fs::read(path).ok().hash(hasher) };
    let children: BTreeSet<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    children.iter().for_each(|child| hash_tree(child, hasher));
}

/// Compiles the torch engine's C++, with its CUDA functions if libtorch has CUDA.
fn compile_shim() {
    // torch-sys sets this unless its `doc-only` feature is on, which links nothing.
    let Some(library_directory) = env::var_os("DEP_TCH_LIBTORCH_LIB").map(PathBuf::from) else { return };
    let root = library_directory.parent().expect("libtorch's `lib` is in a directory");
    let mut build = cc::Build::new();
    build.cpp(true).std("c++20").opt_level(1).warnings(false).file("src/engine/torch/shim.cpp");
    build.include(root.join("include")).define("GLOG_USE_GLOG_EXPORT", None);
    if library_directory.join("libtorch_cuda.so").exists() {
        let (include_directory, runtime) = find_cuda_runtime(root);
        build.include(include_directory).define("LOCKSTEP_CUDA", None).define("C10_CUDA_NO_CMAKE_CONFIGURE_FILE", None);
        let runtime_directory = runtime.parent().expect("a file is in a directory").display();
        println!("cargo::rustc-link-search=native={runtime_directory}");
        println!("cargo::rustc-link-arg-bin=trainer-torch=-Wl,-rpath,{runtime_directory}");
        println!("cargo::rustc-link-lib=dylib:+verbatim={}", runtime.file_name().expect("it was listed").display());
        println!("cargo::rustc-link-lib=c10_cuda");
    }
    build.compile("lockstep_shim");
}

/// Returns the directory of CUDA's headers and the path of its runtime library: from NVIDIA's wheels beside PyTorch's
/// directory `libtorch`, or else from a CUDA toolkit.
fn find_cuda_runtime(libtorch: &Path) -> (PathBuf, PathBuf) {
    println!("cargo::rerun-if-env-changed=CUDA_HOME");
    let toolkit = PathBuf::from(env::var_os("CUDA_HOME").unwrap_or_else(|| "/usr/local/cuda".into()));
    for root in [libtorch.with_file_name("nvidia").join("cu13"), toolkit] {
        let libraries = ["lib", "lib64"].into_iter().flat_map(|name| fs::read_dir(root.join(name))).flatten().flatten();
        let runtime = libraries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"libcudart.so"));
        if let Some(runtime) = runtime.map(|entry| entry.path()).min()
            && root.join("include/crt").exists()
        {
            return (root.join("include"), runtime);
        }
    }
    panic!("libtorch has CUDA, but CUDA's headers were not found; set CUDA_HOME to a CUDA toolkit (docs/gpu.md)");
}

/// A dependency's link arguments do not reach a binary, so libtorch's are given here.
fn link_libtorch() {
    println!("cargo::rerun-if-env-changed=LIBTORCH");
    let root = PathBuf::from(env::var_os("LIBTORCH").unwrap_or_else(|| "/usr".into()));
    // tch has no call for the version, and the headers have it whichever way libtorch was installed.
    let header = fs::read_to_string(root.join("include/torch/headeronly/version.h")).unwrap_or_default();
    let part = |name| header.lines().find_map(|line| line.strip_prefix("#define TORCH_VERSION_")?.strip_prefix(name));
    let version: Option<Vec<&str>> = ["MAJOR ", "MINOR ", "PATCH "].into_iter().map(part).collect();
    println!(
        "cargo::rustc-env=LOCKSTEP_LIBTORCH_VERSION={}",
        version.map_or("unknown".into(), |parts| parts.join("."))
    );
    println!("cargo::rustc-link-arg-bin=trainer-torch=-Wl,-rpath,{}", root.join("lib").display());
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // libtorch.so has no symbol that we use, but it loads the CUDA library. Dropped as unused, CUDA looks absent.
        println!("cargo::rustc-link-arg-bin=trainer-torch=-Wl,--no-as-needed,-ltorch,--as-needed");
    }
}

/// Where the built viewer is. LOCKSTEP_VIEWER names a folder, or is empty for no viewer. Unset, as under
/// `cargo install`, the viewer is built here.
fn viewer_folder(out: &Path) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed=LOCKSTEP_VIEWER");
    if let Some(name) = env::var_os("LOCKSTEP_VIEWER") {
        // Build scripts run in their package, but people give paths from the workspace.
        return (!name.is_empty()).then(|| Path::new("..").join(name));
    }
    println!("cargo::rerun-if-changed=../viewer\ncargo::rerun-if-changed=../web");
    let mut trunk = Command::new("trunk");
    trunk.args(["build", "--release", "--locked", "--dist"]).arg(out.join("dist")).current_dir("..");
    // In the outer build's folder it would wait for that build's lock, and the outer flags are not for wasm.
    trunk.env("CARGO_TARGET_DIR", out.join("target")).env_remove("CARGO_ENCODED_RUSTFLAGS");
    match trunk.stdout(std::io::stderr()).status() {
        Ok(status) => assert!(status.success(), "the viewer did not build; docs/building.md lists what it needs"),
        Err(error) => {
            println!("cargo::warning=building without the viewer, since trunk did not start: {error}");
            return None;
        }
    }
    Some(out.join("dist"))
}

/// Leaves each of the viewer's files, gzipped, in OUT_DIR; empty ones if there is no viewer.
fn embed_viewer() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::create_dir_all(out.join("example")).expect("OUT_DIR can be written");
    let folder = viewer_folder(&out);
    for name in ["index.html", "viewer.js", "viewer_bg.wasm", "example/baseline.zip", "example/low-discount.zip"] {
        let packed = folder.as_ref().map(|folder| {
            let path = folder.join(name);
            if !path.starts_with(&out) {
                println!("cargo::rerun-if-changed={}", path.display());
            }
            let mut content = fs::read(&path).unwrap_or_else(|error| {
                panic!("cannot read {}: {error}; run `trunk build --release`, or unset LOCKSTEP_VIEWER", path.display())
            });
            hide_cargo_home(&mut content);
            let mut packer = GzEncoder::new(Vec::new(), Compression::best());
            packer.write_all(&content).and_then(|()| packer.finish()).expect("memory can be written")
        });
        fs::write(out.join(format!("{name}.gz")), packed.unwrap_or_default()).expect("OUT_DIR can be written");
    }
}

/// Panic messages name the dependencies' sources, and so the builder's home, which published reports must not.
/// The length is kept, since the module addresses its strings by offset.
fn hide_cargo_home(content: &mut [u8]) {
    let Some(home) = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")))
    else {
        return;
    };
    let registry = home.join("registry").into_os_string().into_encoded_bytes();
    for start in 0..content.len() {
        if content[start] == registry[0] && content[start..].starts_with(&registry) {
            content[start..start + registry.len()].fill(b'.');
        }
    }
}
