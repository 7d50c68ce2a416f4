//! A shader, compiled for one device.
#![allow(unsafe_code)]

use wgpu::{
    BindGroupLayout, BindGroupLayoutDescriptor, BindGroupLayoutEntry, BindingType,
    BufferBindingType, ComputePipeline, ComputePipelineDescriptor, PipelineCompilationOptions,
    PipelineLayoutDescriptor, ShaderModuleDescriptor, ShaderRuntimeChecks, ShaderSource,
    ShaderStages,
};

use super::connection::{Connection, on_own_thread};
use super::shaders::{Shader, Traits, Variant};
use crate::error::Result;

pub struct Pipeline {
    pub shader: &'static Shader,
    pub compiled: ComputePipeline,
    /// The arguments, the fault record, and then each tensor.
    pub layout: BindGroupLayout,
}

impl Pipeline {
    pub fn new(connection: &Connection, variant: &Variant, traits: Traits) -> Result<Self> {
        let (shader, connection) = (variant.shader()?, connection.clone());
        let (source, bindings) = variant.source(traits)?;
        let doing = format!("compile its kernel {}", shader.name);
        on_own_thread(move || {
            connection.checked(&doing, || Ok(Self::compile(&connection, shader, source, bindings)))
        })
    }

    fn compile(
        Connection { device, .. }: &Connection,
        shader: &'static Shader,
        source: String,
        bindings: u32,
    ) -> Self {
        let entry = |binding| {
            let ty = match binding {
                0 => BufferBindingType::Uniform,
                _ => BufferBindingType::Storage { read_only: false },
            };
            let ty = BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
            BindGroupLayoutEntry { binding, visibility: ShaderStages::COMPUTE, ty, count: None }
        };
        let (label, entries) = (Some(shader.name), &Vec::from_iter((0..bindings).map(entry)));
        let layout = device.create_bind_group_layout(&BindGroupLayoutDescriptor { label, entries });
        let whole = device.create_pipeline_layout(&PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: 0,
        });

        let descriptor =
            ShaderModuleDescriptor { label, source: ShaderSource::Wgsl(source.into()) };
        // A counter in each loop would keep all of them from being unrolled.
        let checks = ShaderRuntimeChecks { force_loop_bounding: false, ..Default::default() };
        // SAFETY: every loop of the kernels ends. Each access is still checked against its binding.
        let module = unsafe { device.create_shader_module_trusted(descriptor, checks) };
        let compiled = device.create_compute_pipeline(&ComputePipelineDescriptor {
            label,
            layout: Some(&whole),
            module: &module,
            entry_point: None,
            compilation_options: PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Self { shader, compiled, layout }
    }
}
