//! The worker: it owns the runs and answers the page's requests, one at a time.

mod download;
mod excerpt;
mod experiment;
mod files;
mod gpu;
mod overview;
mod regroup;
mod workspace;

use std::io::Write;

use serde::Serialize;
use shared::figure::{Canvas, Chart, Scene, Spec, TaskMaps};
use shared::load::Source;
use shared::snapshot;
use wasm_bindgen::prelude::*;
use web_sys::Blob;

use self::files::File;
use self::gpu::Gpu;
use self::workspace::Workspace;
use crate::protocol::{self, Frame, Geometry, PROGRESS, Readout, Request};

/// More rows than this are no longer a picture.
const MOST_MAPPED_TASKS: usize = 100;

pub fn start() {
    // The page hears of it as of running out of memory: by the error that ends this worker.
    std::panic::set_hook(Box::new(|panic| wasm_bindgen::throw_str(&panic.to_string())));
    wasm_bindgen_futures::spawn_local(async {
        let mut worker = Worker { workspace: Workspace::default(), gpu: Gpu::open().await };
        // The first picture costs the shader's compilation, which is better spent while the user looks for their files.
        let _ = worker
            .draw(&Scene::new(&Chart::new(&[], None, &Spec::default()), Canvas { density: 1.0, ..Canvas::PAPER }));
        protocol::listen(move |id, request, attachment| {
            let failure = |message| (protocol::encode(&Err::<(), String>(message)), JsValue::NULL);
            let reply = protocol::decode(&request).and_then(|request| worker.answer(request, attachment));
            let (reply, attachment) = reply.unwrap_or_else(failure);
            protocol::send(id, &reply, &attachment);
        });
    });
}

fn report_progress(share: f64) {
    protocol::send(PROGRESS, &protocol::encode(&share), &JsValue::NULL);
}

struct Worker {
    workspace: Workspace,
    gpu: Option<Gpu>,
}

type Reply = Result<(Vec<u8>, JsValue), String>;

impl Worker {
    fn answer(&mut self, request: Request, attachment: JsValue) -> Reply {
        let workspace = &mut self.workspace;
        match request {
            Request::Load { study, group } => {
                // The old runs go first, which leaves their memory to the new ones.
                workspace.put(study, group, Default::default());
                let loaded = files::load_group(attachment.unchecked_ref(), &report_progress);
                workspace.put(study, group, loaded);
                reply(())
            }
            Request::Remove { study, group } => {
                workspace.remove(study, group);
                reply(())
            }
            Request::Open => {
                let studies = File::new(String::new(), attachment.unchecked_into()).open().and_then(snapshot::read);
                workspace
                    .open(studies.map_err(|why| format!("This report's runs are damaged ({why}). Write it again."))?);
                reply(())
            }
            Request::Select(selection) => {
                workspace.select(selection);
                reply(overview::overview(workspace))
            }
            Request::Draw(spec, canvas) => {
                let scene = Scene::new(workspace.chart(spec), canvas);
                self.draw(&scene)
            }
            Request::Read(spec, x) => {
                reply(Vec::from_iter(workspace.chart(spec).read(x).into_iter().map(Readout::from)))
            }
            Request::Excerpt(pair) => reply(excerpt::excerpt(workspace, pair)),
            Request::Leaderboard => reply(workspace.original_study().and_then(experiment::board)),
            Request::TaskMaps(run) => reply(TaskMaps::new(&workspace.sides(), run.as_ref(), MOST_MAPPED_TASKS)),
            Request::Figure(spec, canvas) => {
                let svg = Scene::new(workspace.chart(spec), canvas).to_svg();
                reply_file(download::write(|file| file.write_all(svg.as_bytes()))?)
            }
            Request::Table(series) => reply_file(download::write(|file| workspace.table(series.as_deref(), file))?),
        }
    }

    fn draw(&mut self, scene: &Scene) -> Reply {
        let (renderer, labels, picture) = match self.gpu.as_mut().and_then(|gpu| Some((gpu.draw(scene)?, gpu.name))) {
            Some((bitmap, name)) => (name, scene.labels_to_svg(), bitmap.into()),
            None => ("SVG", String::new(), scene.to_svg().into()),
        };
        let geometry = Geometry { plot: scene.plot, extent: scene.extent, window: scene.window };
        Ok((reply(Frame { renderer: renderer.into(), labels, geometry })?.0, picture))
    }
}

fn reply(content: impl Serialize) -> Reply {
    Ok((protocol::encode(&Ok::<_, String>(content)), JsValue::NULL))
}

fn reply_file(file: Blob) -> Reply {
    Ok((reply(())?.0, file.into()))
}
