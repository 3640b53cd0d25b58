// Shows the steps that steps.py wrote. Text goes in by textContent only, so it stays text.
(() => {
  const RADIUS = 16;
  const MOST_TAGS = 16; // With more nodes or edges, only those at the chosen node have tags.
  const MOST_AT_A_NODE = 9; // With more edges, their tags would hide the node.

  function add(parent, name, attributes = {}, text = "") {
    const element = document.createElementNS(parent.namespaceURI, name);
    for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
    element.textContent = text;
    return parent.appendChild(element);
  }

  function write(element, text) {
    element.textContent = text ?? "";
    element.hidden = !text;
  }

  // White at 0, blue above and red below.
  const shade = (x) => `hsl(${x < 0 ? 8 : 211} 80% ${98 - 32 * Math.abs(x)}%)`;

  function drawEdge(svg, [start, a, b, end], width) {
    const group = add(svg, "g", { class: "edge" });
    const angle = Math.atan2(end[1] - b[1], end[0] - b[0]);
    const head = 7 + width;
    const neck = [end[0] - 0.8 * head * Math.cos(angle), end[1] - 0.8 * head * Math.sin(angle)];
    const d = `M${start} C${a} ${b} ${neck}`;
    add(group, "path", { d, "stroke-width": width });
    add(group, "path", { d, class: "flow", pathLength: 96, "stroke-width": 9 });
    add(group, "polygon", {
      points: `0,0 ${-head},${head / 2} ${-head},${-head / 2}`,
      transform: `translate(${end}) rotate(${(angle * 180) / Math.PI})`,
    });
    return group;
  }

  function drawNode(svg, node, fill) {
    const group = add(svg, "g", { class: "node", transform: `translate(${node.at})` });
    add(group, "circle", { class: "halo", r: RADIUS + 3 });
    add(group, "circle", { r: RADIUS, fill });
    const size = Math.min(14, 46 / node.name.length);
    add(group, "text", { style: `font-size: ${size}px` }, node.name);
    return group;
  }

  // A tag is centred on `at`, or lies on a node's rim in the direction `side`.
  function drawTag(svg, text, at, side, kind) {
    const width = 7.3 * text.length + 8;
    const x = at[0] + side[0] * (RADIUS + width / 2);
    const y = at[1] + side[1] * (RADIUS + 10);
    const group = add(svg, "g", { class: `tag ${kind}`, transform: `translate(${x} ${y})` });
    if (text) add(group, "rect", { x: -width / 2, y: -9, width, height: 18, rx: 4 });
    add(group, "text", {}, text);
    return group;
  }

  function start(host) {
    const { drawings, steps } = JSON.parse(host.querySelector("script[type$=json]").textContent);
    // A shadow root keeps the page's styles out, and ours in.
    const root = host.attachShadow({ mode: "open" });
    root.append(host.querySelector("template").content.cloneNode(true));
    const find = (selector) => root.querySelector(selector);
    const [svg, select] = [find("svg"), find("select")];
    let current = 0; // The step.
    let chosen = drawings[0].first; // The node.
    let nodes, edges, nodeTags, edgeTags; // The drawing's elements.

    const roundButtons = drawings.map((_, round) => {
      const button = add(find(".rounds"), "button", { type: "button" }, round + 1);
      button.onclick = () => {
        const { name, backward } = steps[current];
        const isLike = (x) => x.round === round && x.name === name && x.backward === backward;
        const like = steps.findIndex(isLike);
        showStep(like < 0 ? steps.findIndex((x) => x.round === round) : like);
      };
      return button;
    });
    const stepButtons = steps.map((step, i) => {
      const row = find(step.backward ? ".backward" : ".forward");
      const button = add(row, "button", { type: "button" }, step.name);
      button.onclick = () => showStep(i);
      return button;
    });
    find(".rounds").hidden = drawings.length < 2;
    find(".backward").hidden = !steps.some((step) => step.backward);

    function showStep(index) {
      if (!steps[index]) return;
      const name = drawings[steps[current].round].nodes[chosen]?.name;
      const step = steps[(current = index)];
      const drawing = drawings[step.round];
      const same = drawing.nodes.findIndex((node) => node.name === name);
      const hadFocus = stepButtons.includes(root.activeElement);
      roundButtons.forEach((x, i) => x.setAttribute("aria-current", i === step.round));
      stepButtons.forEach((x, i) => {
        x.setAttribute("aria-current", i === index);
        x.hidden = steps[i].round !== step.round;
      });
      if (hadFocus) stepButtons[index].focus();
      find(".previous").setAttribute("aria-disabled", index === 0);
      find(".next").setAttribute("aria-disabled", index === steps.length - 1);
      find("section").classList.toggle("back", Boolean(step.backward));
      write(find("h4"), step.title);
      write(find(".text"), step.text);
      write(find(".formulas"), step.formulas?.join("\n"));
      write(find(".remarks"), drawing.remarks);
      for (const kind of ["nodes", "edges"]) {
        write(find(`.${kind} b`), step.legend?.[kind]);
        find(`.${kind}`).hidden = !step.legend?.[kind];
      }
      find("label").hidden = !step.panels?.length;
      select.replaceChildren(...drawing.nodes.map((node) => new Option(node.name)));
      draw(drawing, step);
      showNode(same < 0 ? drawing.first : same);
    }

    function draw(drawing, step) {
      const width = drawing.box[2];
      svg.replaceChildren();
      svg.setAttribute("viewBox", drawing.box.join(" "));
      svg.classList.toggle("many-nodes", drawing.nodes.length > MOST_TAGS);
      svg.classList.toggle("many-edges", drawing.edges.length > MOST_TAGS);
      // Rather scroll a large graph than shrink it until nobody can read it.
      Object.assign(svg.style, { minWidth: `${0.6 * width}px`, maxWidth: `${1.1 * width}px` });
      find("figure").style.flexBasis = `${0.7 * width}px`;
      edges = drawing.edges.map((edge, i) =>
        drawEdge(svg, edge.curve, 1.3 + 2.2 * Math.abs(step.widths?.[i] ?? 0)),
      );
      nodes = drawing.nodes.map((node, i) => {
        const group = drawNode(svg, node, shade(step.shades?.[i] ?? 0));
        group.onclick = () => showNode(i);
        group.onpointermove = () => i !== chosen && showNode(i);
        return group;
      });
      nodeTags = (step.nodeTags ?? []).map((text, i) =>
        drawTag(svg, text, drawing.nodes[i].at, drawing.nodes[i].side, "of-node"),
      );
      edgeTags = (step.edgeTags ?? []).map((text, i) =>
        drawTag(svg, text, drawing.edges[i].at, [0, 0], "of-edge"),
      );
    }

    function showNode(index) {
      select.selectedIndex = chosen = index;
      const step = steps[current];
      const panel = step.panel ?? step.panels[index] ?? {};
      nodes.forEach((node, i) => node.classList.toggle("on", i === index && !step.panel));
      for (const marks of [edges, edgeTags]) {
        marks.forEach((mark, i) => mark.classList.toggle("on", Boolean(panel.edges?.includes(i))));
      }
      svg.classList.toggle("hub", panel.edges?.length > MOST_AT_A_NODE);
      const near = (panel.edges ?? []).flatMap((i) => drawings[step.round].edges[i].ends);
      nodeTags.forEach((tag, i) => tag.classList.toggle("on", i === index || near.includes(i)));
      find("table").replaceChildren();
      panel.table?.forEach((cells, i) => {
        const row = add(find("table"), "tr");
        cells.forEach((cell, j) => add(row, (panel.sideways ? j : i) ? "td" : "th", {}, cell));
      });
      write(find(".note"), panel.note);
      const heading = panel.wide ? "The arithmetic, for each row's first entry" : "The arithmetic";
      write(find("h5"), panel.working?.length ? heading : "");
      find(".working").replaceChildren();
      for (const line of panel.working ?? []) {
        const [, before, answer] = line.match(/^(.*?)((?<== )\S+)?$/);
        add(add(find(".working"), "p", {}, before), "b", {}, answer ?? "");
      }
      scrollToNode(nodes[index]);
    }

    function scrollToNode(node) {
      const [frame, box] = [svg.parentElement, node].map((x) => x?.getBoundingClientRect());
      if (box && (box.left < frame.left || box.right > frame.right)) {
        svg.parentElement.scrollLeft += box.left - (frame.left + frame.right) / 2;
      }
    }

    const moveNode = (by) => nodes.length && showNode((chosen + by + nodes.length) % nodes.length);
    const keys = {
      ArrowLeft: () => showStep(current - 1),
      ArrowRight: () => showStep(current + 1),
      ArrowUp: () => moveNode(-1),
      ArrowDown: () => moveNode(1),
      Home: () => showStep(0),
      End: () => showStep(steps.length - 1),
    };
    root.addEventListener("keydown", (event) => {
      const isPlain = !(event.altKey || event.ctrlKey || event.metaKey);
      if (keys[event.key] && isPlain && !event.target.closest("details")) {
        event.preventDefault();
        event.stopPropagation();
        keys[event.key]();
      }
    });
    find(".previous").onclick = keys.ArrowLeft;
    find(".next").onclick = keys.ArrowRight;
    select.onchange = () => showNode(select.selectedIndex);
    showStep(0);
  }

  // A notebook may run this script away from its element, so it looks for all that wait.
  for (const host of document.querySelectorAll(".mp-walkthrough")) {
    if (!host.shadowRoot && host.querySelector("template")) start(host);
  }
})();
