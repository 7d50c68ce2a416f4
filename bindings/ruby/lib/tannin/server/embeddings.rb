# frozen_string_literal: true

module Tannin
  class Server
    # One request to /v1/embeddings.
    class Embeddings
      MAX_INPUTS = 2048

      def initialize(models, params, connection)
        @connection = connection
        params.permit(%w[model input encoding_format dimensions user])
        @name = params.required("model", String)
        @model = models.fetch(@name, Pipeline::Embedding)
        @texts = texts(params)
        @format = params.one_of("encoding_format", %w[float base64], default: "float")
        @dimensions = dimensions(params)
      end

      def respond
        vectors, tokens = Job.run(@connection) { embed }
        data = vectors.map.with_index do |vector, index|
          { object: "embedding", index:, embedding: encode(shorten(vector)) }
        end
        usage = { prompt_tokens: tokens, total_tokens: tokens }
        Response.json({ object: "list", data:, model: @name, usage: })
      end

      private

      def embed = [@model.call(@texts), @model.count_tokens(@texts)]

      def texts(params)
        texts = Array(params.required("input", String, Array))
        unless texts.size.between?(1, MAX_INPUTS)
          params.refuse("input", "has #{texts.size} items; give from 1 to #{MAX_INPUTS}")
        end
        return texts if texts.all?(String)

        params.refuse("input", "must be a string or an array of strings; send text, not token ids")
      end

      def dimensions(params)
        count = params.optional("dimensions", Integer) || @model.dimensions
        return count if count.between?(1, @model.dimensions)

        params.refuse("dimensions", "must be from 1 to #{@model.dimensions} for this model")
      end

      # As at OpenAI, a shortened vector has a length of 1.
      def shorten(vector)
        return vector if vector.size == @dimensions

        vector = vector.first(@dimensions)
        norm = Math.sqrt(vector.sum { _1 * _1 })
        norm.zero? ? vector : vector.map { _1 / norm }
      end

      def encode(vector) = @format == "base64" ? [vector.pack("e*")].pack("m0") : vector
    end
    private_constant :Embeddings
  end
end
