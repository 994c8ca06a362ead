//! Runs a model with tract.
//!
//! A tensor is its ONNX element type and its rank as 4 bytes each, each dimension as 8, and the
//! elements, all little-endian.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use cloister_attest::Reader;
use tract_onnx::{
    prelude::*,
    tract_hir::{
        infer::Factoid,
        internal::{TractErrorContext, ensure},
    },
};

const MAX_RANK: u32 = 16;
const MAX_REASON_LEN: usize = 4096;
const CUT_SHORT: &str = "the tensors are cut short";
/// ONNX's `TensorProto.DataType`.
const TYPES: [(u32, DatumType); 7] = [
    (1, DatumType::F32),
    (2, DatumType::U8),
    (3, DatumType::I8),
    (6, DatumType::I32),
    (7, DatumType::I64),
    (10, DatumType::F16),
    (11, DatumType::F64),
];

type Shapes = Vec<(DatumType, Vec<usize>)>;

#[derive(Default)]
pub(super) struct Engine {
    model: Option<InferenceModel>,
    /// For the shapes of the latest inputs.
    plan: Option<(Shapes, Arc<TypedRunnableModel>)>,
}

impl Engine {
    pub(super) fn answer(&mut self, request: Vec<u8>) -> Result<Vec<u8>, String> {
        // tract asserts things of a model that a guest's need not keep to.
        let answer = catch_unwind(AssertUnwindSafe(|| self.step(&request)))
            .map_err(|_| "the model is malformed")?;
        answer.map_err(|error| format!("{error:#}").chars().take(MAX_REASON_LEN).collect())
    }

    fn step(&mut self, request: &[u8]) -> TractResult<Vec<u8>> {
        let Some(model) = &self.model else {
            // Without a directory, a model cannot name a file for its weights.
            self.model = Some(
                tract_onnx::onnx()
                    .with_ignore_output_shapes(true)
                    .model_for_read(&mut &*request)?,
            );
            return Ok(b"ok".into());
        };
        let mut reader = Reader(request);
        let inputs = model
            .inputs
            .iter()
            .map(|_| read_tensor(&mut reader).map(TValue::from))
            .collect::<TractResult<TVec<_>>>()?;
        ensure!(reader.0.is_empty(), "the model takes {} tensors, and there is more", inputs.len());

        let shapes: Shapes =
            inputs.iter().map(|it| (it.datum_type(), it.shape().to_vec())).collect();
        let runnable = match self.plan.take().filter(|(planned, _)| *planned == shapes) {
            Some((_, runnable)) => runnable,
            None => prepare(model.clone(), &shapes)?,
        };
        let (outputs, mut result) =
            (self.plan.insert((shapes, runnable)).1.run(inputs)?, Vec::new());
        outputs.iter().try_for_each(|output| write_tensor(&mut result, output)).map(|()| result)
    }
}

fn prepare(mut model: InferenceModel, shapes: &Shapes) -> TractResult<Arc<TypedRunnableModel>> {
    for (index, (kind, shape)) in shapes.iter().enumerate() {
        let declared = model.input_fact(index)?.datum_type.concretize();
        ensure!(
            declared.is_none_or(|it| it == *kind),
            "input {index} has another element type in the model"
        );
        model.set_input_fact(index, InferenceFact::dt_shape(*kind, shape))?;
    }
    model.into_optimized()?.into_runnable()
}

fn read_tensor(reader: &mut Reader<'_>) -> TractResult<Tensor> {
    let (code, rank) = reader.u32_le().ok().zip(reader.u32_le().ok()).context(CUT_SHORT)?;
    let known = TYPES.into_iter().find(|(known, _)| *known == code && rank <= MAX_RANK);
    let (_, kind) = known.context("a tensor's type or rank is not supported")?;
    let shape = (0..rank)
        .map(|_| Some(reader.u64_le().ok()? as usize))
        .collect::<Option<Vec<_>>>()
        .context(CUT_SHORT)?;
    let bytes = reader
        .bytes(shape.iter().fold(kind.size_of(), |size, it| size.saturating_mul(*it)))
        .ok()
        .context(CUT_SHORT)?;
    let mut tensor = Tensor::zero_dt(kind, &shape)?;
    tensor.as_bytes_mut().copy_from_slice(bytes);
    Ok(tensor)
}

fn write_tensor(result: &mut Vec<u8>, tensor: &Tensor) -> TractResult<()> {
    let kind =
        if tensor.datum_type() == DatumType::TDim { DatumType::I64 } else { tensor.datum_type() };
    let code = TYPES.into_iter().chain([(9, DatumType::Bool)]).find(|(_, known)| *known == kind);
    result.extend(code.context("an output's type is not supported")?.0.to_le_bytes());
    result.extend((tensor.rank() as u32).to_le_bytes());
    result.extend(tensor.shape().iter().flat_map(|dimension| (*dimension as u64).to_le_bytes()));
    result.extend_from_slice(tensor.cast_to_dt(kind)?.as_bytes());
    Ok(())
}
