// Swagger UI would otherwise show a badge from its makers' site.
SwaggerUIBundle({ url: "openapi.json", dom_id: "#api", validatorUrl: null });
