//! A policy as a safetensors file: every tensor of the model, and the observation statistics that it relies on.

use anyhow::{Result, ensure};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::experience::Normalizer;
use crate::model::Model;

const MEANS: &str = "normalizer.mean";
const VARIANCES: &str = "normalizer.variance";

pub fn encode(model: &Model, normalizer: Option<&Normalizer>) -> Result<Vec<u8>> {
    let weights: Vec<f32> = model.groups().flat_map(|group| model.weights(group)).collect();
    let mut rest = &weights[..];
    let mut views = Vec::new();
    for tensor in model.groups().flat_map(|group| model.tensors(group)) {
        let values;
        (values, rest) = rest.split_at(tensor.size());
        views.push((tensor.name, TensorView::new(Dtype::F32, tensor.dimensions, bytemuck::cast_slice(values))?));
    }
    for (name, values) in normalizer.iter().flat_map(|it| [(MEANS, &it.means), (VARIANCES, &it.variances)]) {
        views.push((name.into(), TensorView::new(Dtype::F64, vec![values.len()], bytemuck::cast_slice(values))?));
    }
    Ok(safetensors::serialize(views, None)?)
}

/// Fills a model and normaliser of the shapes that the file was made from.
pub fn decode(bytes: &[u8], model: &mut Model, normalizer: Option<&mut Normalizer>) -> Result<()> {
    let file = SafeTensors::deserialize(bytes)?;
    let read = |name: &str, kind, dimensions: &[usize]| {
        let view = file.tensor(name)?;
        ensure!(view.dtype() == kind && view.shape() == dimensions, "`{name}` is not {kind} of shape {dimensions:?}");
        Ok(view.data())
    };
    for group in model.groups() {
        let mut weights = Vec::new();
        for tensor in model.tensors(group) {
            weights.extend(bytemuck::pod_collect_to_vec::<u8, f32>(read(
                &tensor.name,
                Dtype::F32,
                &tensor.dimensions,
            )?));
        }
        model.set_weights(group, &weights);
    }
    for (name, values) in normalizer.into_iter().flat_map(|it| [(MEANS, &mut it.means), (VARIANCES, &mut it.variances)])
    {
        *values = bytemuck::pod_collect_to_vec(read(name, Dtype::F64, &[values.len()])?);
    }
    Ok(())
}
