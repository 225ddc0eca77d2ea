const docs = document.getElementById("docs");
SwaggerUIBundle({ domNode: docs, url: docs.dataset.schema, validatorUrl: null, defaultModelsExpandDepth: 0 });
