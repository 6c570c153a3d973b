//! Draws scenes with wgpu, on WebGPU or WebGL2.
//!
//! Browsers allow a page about sixteen WebGL contexts, so all charts take turns on one off-screen canvas, and each
//! picture goes to the page as a bitmap. The page then scrolls its charts like any image. One canvas fixed behind the
//! page was turned down because it lags behind the compositor's scrolling.
//!
//! A scene is already reduced to its pixels, so it is small enough to upload whole. Each segment is a quad around a
//! capsule, whose edge the fragment shader smooths; a dot is a capsule of no length, and each upright slice of a band
//! is the middle of one. The quads are indexed rather than instanced, since software renderers run each instance as a draw.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::{Pod, Zeroable};
use shared::figure::{Color, Scene, Shape};
use web_sys::{ImageBitmap, OffscreenCanvas};

/// Scenes with more quads are drawn in several passes.
const QUADS_PER_PASS: usize = 1 << 16;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Corner {
    clip: [f32; 2],
    local: [f32; 2],
    size: [f32; 2],
    color: [u8; 4],
}

type Quad = [Corner; 4];

pub struct Gpu {
    canvas: OffscreenCanvas,
    surface: wgpu::Surface<'static>,
    config: wgpu::SurfaceConfiguration,
    device: wgpu::Device,
    queue: wgpu::Queue,
    pipeline: wgpu::RenderPipeline,
    corners: wgpu::Buffer,
    indices: wgpu::Buffer,
    broken: Arc<AtomicBool>,
    pub name: &'static str,
}

impl Gpu {
    /// None where the browser has neither interface.
    pub async fn open() -> Option<Self> {
        match Self::open_on(wgpu::Backends::BROWSER_WEBGPU | wgpu::Backends::GL).await {
            None => Self::open_on(wgpu::Backends::GL).await,
            gpu => gpu,
        }
    }

    async fn open_on(backends: wgpu::Backends) -> Option<Self> {
        // Checking indirect calls, of which there are none, would need a shader compiler.
        let flags = wgpu::InstanceFlags::empty();
        let wanted =
            wgpu::InstanceDescriptor { backends, flags, ..wgpu::InstanceDescriptor::new_without_display_handle() };
        let instance = wgpu::util::new_instance_with_webgpu_detection(wanted).await;
        let canvas = OffscreenCanvas::new(1, 1).ok()?;
        let surface = instance.create_surface(wgpu::SurfaceTarget::OffscreenCanvas(canvas.clone())).ok()?;
        let options = wgpu::RequestAdapterOptions { compatible_surface: Some(&surface), ..Default::default() };
        let adapter = instance.request_adapter(&options).await.ok()?;
        let required_limits = wgpu::Limits::downlevel_webgl2_defaults().using_resolution(adapter.limits());
        let required_features = adapter.features() & wgpu::Features::PASSTHROUGH_SHADERS;
        let wanted = wgpu::DeviceDescriptor { required_limits, required_features, ..Default::default() };
        let (device, queue) = adapter.request_device(&wanted).await.ok()?;

        let broken = Arc::new(AtomicBool::new(false));
        let (on_error, on_loss) = (broken.clone(), broken.clone());
        device.on_uncaptured_error(Arc::new(move |_| on_error.store(true, Ordering::Relaxed)));
        device.set_device_lost_callback(move |_, _| on_loss.store(true, Ordering::Relaxed));

        let mut config = surface.get_default_config(&adapter, 1, 1)?;
        // Colours are blended as written, which is how SVG blends them.
        config.format = config.format.remove_srgb_suffix();
        surface.configure(&device, &config);

        let buffer = |size: usize, usage: wgpu::BufferUsages| {
            let (size, usage) = (size as u64, usage | wgpu::BufferUsages::COPY_DST);
            device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
        };
        let corners = buffer(QUADS_PER_PASS * size_of::<Quad>(), wgpu::BufferUsages::VERTEX);
        let triangles: Vec<_> =
            (0..QUADS_PER_PASS as u32).map(|quad| [0, 1, 2, 2, 1, 3].map(|i| quad * 4 + i)).collect();
        let indices = buffer(size_of_val(&triangles[..]), wgpu::BufferUsages::INDEX);
        queue.write_buffer(&indices, 0, bytemuck::cast_slice(&triangles));

        let pipeline = create_pipeline(&device, config.format);
        let name = if adapter.get_info().backend == wgpu::Backend::Gl { "WebGL2" } else { "WebGPU" };
        Some(Self { canvas, surface, config, device, queue, pipeline, corners, indices, broken, name })
    }

    /// None if the device is lost or the scene is too large for it; the caller then falls back on SVG.
    pub fn draw(&mut self, scene: &Scene) -> Option<ImageBitmap> {
        let size = [scene.canvas.width, scene.canvas.height].map(|side| (side * scene.canvas.density).round() as u32);
        let possible = 1..=self.device.limits().max_texture_dimension_2d;
        if self.broken.load(Ordering::Relaxed) || !size.iter().all(|side| possible.contains(side)) {
            return None;
        }
        if size != [self.config.width, self.config.height] {
            [self.config.width, self.config.height] = size;
            self.surface.configure(&self.device, &self.config);
        }
        let (wgpu::CurrentSurfaceTexture::Success(frame) | wgpu::CurrentSurfaceTexture::Suboptimal(frame)) =
            self.surface.get_current_texture()
        else {
            return None;
        };
        let view = frame.texture.create_view(&Default::default());
        let [r, g, b, a] = scene.canvas.theme.background().0.map(|channel| f64::from(channel) / 255.0);
        let mut load = wgpu::LoadOp::Clear(wgpu::Color { r, g, b, a });
        for quads in tessellate(scene).chunks(QUADS_PER_PASS) {
            self.draw_quads(quads, &view, std::mem::replace(&mut load, wgpu::LoadOp::Load));
        }
        self.queue.present(frame);
        self.canvas.transfer_to_image_bitmap().ok()
    }

    fn draw_quads(&self, quads: &[Quad], view: &wgpu::TextureView, load: wgpu::LoadOp<wgpu::Color>) {
        self.queue.write_buffer(&self.corners, 0, bytemuck::cast_slice(quads));
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let ops = wgpu::Operations { load, store: wgpu::StoreOp::Store };
        let targets = [Some(wgpu::RenderPassColorAttachment { view, depth_slice: None, resolve_target: None, ops })];
        let mut pass = encoder
            .begin_render_pass(&wgpu::RenderPassDescriptor { color_attachments: &targets, ..Default::default() });
        pass.set_pipeline(&self.pipeline);
        pass.set_vertex_buffer(0, self.corners.slice(..));
        pass.set_index_buffer(self.indices.slice(..), wgpu::IndexFormat::Uint32);
        pass.draw_indexed(0..quads.len() as u32 * 6, 0, 0..1);
        drop(pass);
        self.queue.submit([encoder.finish()]);
    }
}

/// One entry point of shapes.wgsl, with the translation that build.rs made of it.
#[expect(unsafe_code)]
fn shader(device: &wgpu::Device, name: &'static str, glsl: &'static str) -> wgpu::ShaderModule {
    let source = wgpu::ShaderModuleDescriptorPassthrough {
        entry_points: vec![wgpu::PassthroughShaderEntryPoint { name: name.into(), workgroup_size: (0, 0, 0) }].into(),
        wgsl: Some(include_str!("shapes.wgsl").into()),
        glsl: Some(glsl.into()),
        ..Default::default()
    };
    // SAFETY: build.rs has validated the shader, it binds nothing, and the browser checks it again.
    unsafe { device.create_shader_module_passthrough(source) }
}

fn create_pipeline(device: &wgpu::Device, format: wgpu::TextureFormat) -> wgpu::RenderPipeline {
    let place = &shader(device, "place", include_str!(concat!(env!("OUT_DIR"), "/place.glsl")));
    let shade = &shader(device, "shade", include_str!(concat!(env!("OUT_DIR"), "/shade.glsl")));
    let layout = wgpu::VertexBufferLayout {
        array_stride: size_of::<Corner>() as u64,
        step_mode: wgpu::VertexStepMode::Vertex,
        attributes: &wgpu::vertex_attr_array![0 => Float32x2, 1 => Float32x2, 2 => Float32x2, 3 => Unorm8x4],
    };
    let blend = Some(wgpu::BlendState::ALPHA_BLENDING);
    device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
        label: None,
        layout: Some(&device.create_pipeline_layout(&Default::default())),
        vertex: wgpu::VertexState {
            module: place,
            entry_point: Some("place"),
            compilation_options: Default::default(),
            buffers: &[Some(layout)],
        },
        fragment: Some(wgpu::FragmentState {
            module: shade,
            entry_point: Some("shade"),
            compilation_options: Default::default(),
            targets: &[Some(wgpu::ColorTargetState { format, blend, write_mask: wgpu::ColorWrites::ALL })],
        }),
        primitive: Default::default(),
        depth_stencil: None,
        multisample: Default::default(),
        multiview_mask: None,
        cache: None,
    })
}

fn tessellate(scene: &Scene) -> Vec<Quad> {
    let canvas = scene.canvas;
    let clip_from_css = |x: f32, y: f32| [2.0 * x / canvas.width - 1.0, 1.0 - 2.0 * y / canvas.height];
    let capsule = |[x0, y0]: [f32; 2], [x1, y1]: [f32; 2], radius: f32, Color(color): Color| {
        let length = ((x1 - x0) * (x1 - x0) + (y1 - y0) * (y1 - y0)).sqrt();
        let (cos, sin) = if length > 1e-4 { ((x1 - x0) / length, (y1 - y0) / length) } else { (1.0, 0.0) };
        // Half a device pixel more holds the smoothed edge.
        let across = radius + 0.5 / canvas.density;
        let along = length / 2.0 + across;
        [(-along, -across), (-along, across), (along, -across), (along, across)].map(|(along, across)| Corner {
            clip: clip_from_css(
                (x0 + x1) / 2.0 + along * cos - across * sin,
                (y0 + y1) / 2.0 + along * sin + across * cos,
            ),
            local: [along * canvas.density, across * canvas.density],
            size: [length / 2.0 * canvas.density, radius * canvas.density],
            color,
        })
    };
    let mut quads = Vec::new();
    for shape in &scene.shapes {
        match *shape {
            Shape::Line { ref points, width, color } => {
                quads.extend(points.windows(2).map(|ends| capsule(ends[0], ends[1], width / 2.0, color)));
            }
            Shape::Dot { center, radius, color } => quads.push(capsule(center, center, radius, color)),
            Shape::Band { ref edges, color: Color(color) } => quads.extend(edges.windows(2).map(|pair| {
                let corner = |[x, foot, top]: [f32; 3], upward: f32| {
                    let radius = (foot - top) / 2.0 * canvas.density;
                    let across = upward * (radius + 0.5);
                    let clip = clip_from_css(x, (foot + top) / 2.0 - across / canvas.density);
                    Corner { clip, local: [0.0, across], size: [0.0, radius], color }
                };
                [corner(pair[0], -1.0), corner(pair[0], 1.0), corner(pair[1], -1.0), corner(pair[1], 1.0)]
            })),
        }
    }
    quads
}
