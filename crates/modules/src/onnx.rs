//! Inference on ONNX models, with tract. The first request on an open file is the model, and each
//! later one is its inputs.
//!
//! A tensor is its ONNX element type and its rank as 4 bytes each, each dimension as 8, and the
//! elements, all little-endian.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use cloister_attest::{Malformed, Reader};
use cloister_fs::Charge;
use tract_onnx::{prelude::*, tract_hir::infer::Factoid};

use crate::{Call, Context, Failure, Function, Result, invalid};

/// The parsed model, the typed one and the optimised one each have the weights.
const COPIES_OF_WEIGHTS: usize = 4;
const MAX_RANK: u32 = 16;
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

pub(crate) const FUNCTIONS: &[Function] = &[("run", || Box::<Session>::default())];

#[derive(Default)]
struct Session {
    model: Option<(InferenceModel, Charge)>,
    /// For the shapes of the latest inputs.
    plan: Option<Plan>,
}

struct Plan {
    shapes: Vec<(DatumType, Vec<usize>)>,
    runnable: Arc<TypedRunnableModel>,
    _tensors: Charge,
}

impl Call for Session {
    fn finish(&mut self, request: Vec<u8>, context: &Context) -> Result<Vec<u8>> {
        // tract asserts things of a model that a guest's need not keep to.
        catch_unwind(AssertUnwindSafe(|| match self.model {
            None => self.load(&request, context),
            Some(_) => self.run(&request, context),
        }))
        .unwrap_or_else(|_| Err(invalid("the model is malformed")))
    }
}

impl Session {
    fn load(&mut self, model: &[u8], context: &Context) -> Result<Vec<u8>> {
        let charge = context.charge(model.len().saturating_mul(COPIES_OF_WEIGHTS))?;
        // Without a directory, a model cannot name a file for its weights.
        self.model = Some((
            tract_onnx::onnx().with_ignore_output_shapes(true).model_for_read(&mut &*model)?,
            charge,
        ));
        Ok(b"ok".into())
    }

    fn run(&mut self, request: &[u8], context: &Context) -> Result<Vec<u8>> {
        let (_copy, mut reader, mut inputs) =
            (context.charge(request.len())?, Reader(request), TVec::<TValue>::new());
        let expected = self.model.as_ref().map_or(0, |(model, _)| model.inputs.len());
        for _ in 0..expected {
            inputs.push(read_tensor(&mut reader)?.into());
        }
        reader.end().map_err(|_| {
            invalid(format!("the model takes {expected} tensors, and there is more"))
        })?;

        let shapes: Vec<_> =
            inputs.iter().map(|it| (it.datum_type(), it.shape().to_vec())).collect();
        let plan = match self.plan.take().filter(|plan| plan.shapes == shapes) {
            Some(plan) => plan,
            None => self.prepare(shapes, context)?,
        };
        let mut result = Vec::new();
        self.plan
            .insert(plan)
            .runnable
            .run(inputs)?
            .iter()
            .try_for_each(|output| write_tensor(&mut result, output))?;
        Ok(result)
    }

    /// Every tensor that the model computes is paid for before any is.
    fn prepare(&self, shapes: Vec<(DatumType, Vec<usize>)>, context: &Context) -> Result<Plan> {
        let mut model = self.model.as_ref().map(|(model, _)| model.clone()).unwrap_or_default();
        for (index, (kind, shape)) in shapes.iter().enumerate() {
            if model
                .input_fact(index)?
                .datum_type
                .concretize()
                .is_some_and(|declared| declared != *kind)
            {
                return Err(invalid(format!(
                    "input {index} has another element type in the model"
                )));
            }
            model.set_input_fact(index, InferenceFact::dt_shape(*kind, shape))?;
        }
        let model = model.into_typed()?;
        let computed = model
            .nodes()
            .iter()
            .flat_map(|node| &node.outputs)
            .filter(|output| output.fact.konst.is_none());
        let size = |fact: &TypedFact| {
            Some(
                fact.shape
                    .as_concrete()?
                    .iter()
                    .fold(fact.datum_type.size_of(), |size, it| size.saturating_mul(*it)),
            )
        };
        let total = computed
            .map(|output| size(&output.fact))
            .try_fold(0_usize, |total, size| Some(total.saturating_add(size?)));
        let tensors = context
            .charge(total.ok_or_else(|| {
                invalid("the model has a tensor whose size depends on the data")
            })?)?;
        Ok(Plan { shapes, runnable: model.into_optimized()?.into_runnable()?, _tensors: tensors })
    }
}

fn read_tensor(reader: &mut Reader<'_>) -> Result<Tensor> {
    let (code, rank) = (reader.u32_le()?, reader.u32_le()?);
    let (_, kind) = TYPES
        .into_iter()
        .find(|(known, _)| *known == code && rank <= MAX_RANK)
        .ok_or_else(|| invalid("a tensor's type or rank is not supported"))?;
    let shape = (0..rank).map(|_| Ok(reader.u64_le()? as usize)).collect::<Result<Vec<_>>>()?;
    let bytes =
        reader.bytes(shape.iter().fold(kind.size_of(), |size, it| size.saturating_mul(*it)))?;
    let mut tensor = Tensor::zero_dt(kind, &shape)?;
    tensor.as_bytes_mut().copy_from_slice(bytes);
    Ok(tensor)
}

fn write_tensor(result: &mut Vec<u8>, tensor: &Tensor) -> Result<()> {
    let kind =
        if tensor.datum_type() == DatumType::TDim { DatumType::I64 } else { tensor.datum_type() };
    let code = TYPES.into_iter().chain([(9, DatumType::Bool)]).find(|(_, known)| *known == kind);
    result
        .extend(code.ok_or_else(|| invalid("an output's type is not supported"))?.0.to_le_bytes());
    result.extend((tensor.rank() as u32).to_le_bytes());
    result.extend(tensor.shape().iter().flat_map(|dimension| (*dimension as u64).to_le_bytes()));
    result.extend_from_slice(tensor.cast_to_dt(kind)?.as_bytes());
    Ok(())
}

impl From<TractError> for Failure {
    fn from(error: TractError) -> Self {
        let mut why = format!("{error:#}");
        why.truncate(why.floor_char_boundary(4096));
        invalid(why)
    }
}

impl From<Malformed> for Failure {
    fn from(_: Malformed) -> Self {
        invalid("the tensors are cut short")
    }
}
